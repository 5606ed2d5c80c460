version: "2"

run:
  tests: true
  timeout: 15m

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - durationcheck
    - errorlint
    - ginkgolinter # also finds Gomega assertions that can never fail
    - misspell
    - nolintlint
    - unconvert
    - usestdlibvars
  disable:
    - govet # `make lint` runs go vet itself
  settings:
    staticcheck:
      dot-import-whitelist:
        - github.com/onsi/gomega
  exclusions:
    generated: strict
    presets:
      - std-error-handling

formatters:
  enable:
    - gofmt

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
