version: "2"

run:
  allow-parallel-runners: true

linters:
  default: standard
  disable:
    - govet # .ci/run runs go vet itself
  enable:
    - copyloopvar
    - durationcheck
    - errorlint # refusals are sentinel errors, and get wrapped
    - gocheckcompilerdirectives
    - misspell
    - nolintlint
    - rowserrcheck
    - unconvert
    - usestdlibvars
    - wastedassign
  settings:
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    presets:
      - std-error-handling

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
