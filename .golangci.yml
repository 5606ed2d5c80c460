version: "2"

run:
  tests: true
  build-tags: [checkout, image, install, kubelet, long, prometheus, upgrade]

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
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
    depguard:
      rules:
        decisions-have-no-client:
          list-mode: lax
          files:
            - "**/internal/{fleet,lifecycle,planner,readiness,rollout}/*.go"
            - "**/internal/*/{board,history,hold,inspect,podhealth,podstatus,stage}/*.go"
            - "!**/internal/controller/**"
          deny:
            - {pkg: sigs.k8s.io/controller-runtime/pkg/client, desc: return an effect and let a controller make the call}
            - {pkg: k8s.io/client-go, desc: return an effect and let a controller make the call}
            - {pkg: github.com/capi-interlock/interlock/internal/fleet/load, desc: it reads through a client}
            - {pkg: github.com/capi-interlock/interlock/internal/workload, desc: it reads through a client}
    staticcheck:
      dot-import-whitelist:
        - github.com/onsi/gomega
        - github.com/capi-interlock/interlock/internal/fleet/fleettest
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
