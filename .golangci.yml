version: "2"
run:
  build-tags: [realcluster, packaging, browser, realkubelet]
  timeout: 10m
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
      # Extending a slice into another variable is how the rules build on a record.
      disabled-checks: [appendAssign]
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    rules:
      # A story names its node, even where every story so far names the same one.
      - path: _test\.go
        linters: [unparam]
formatters:
  enable: [gofumpt]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
