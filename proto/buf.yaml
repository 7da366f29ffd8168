version: v2
breaking:
  # FILE is the strictest category. It protects the wire format, the JSON names and the generated Go API.
  use: [FILE]
