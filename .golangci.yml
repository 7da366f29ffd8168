version: "2"
run:
  build-tags: [realcluster, packaging, browser, realkubelet]
  # The checks run the linter at the lowest priority, beside the real-cluster suite.
  timeout: 60m
linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - errorlint
    - gocritic
    - misspell
    - nilerr
    - noctx
    - nolintlint
    - revive
    - unconvert
    - unparam
    - usestdlibvars
    - usetesting
    - zerologlint
  settings:
    gocritic:
      # The rules often append to a slice and assign the result to another variable, on purpose.
      disabled-checks: [appendAssign]
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    rules:
      # A test helper may take a node name even if every caller so far passes the same one.
      - path: _test\.go
        linters: [unparam]
formatters:
  enable: [gofumpt]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
