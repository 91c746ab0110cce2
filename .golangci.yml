version: "2"

run:
  relative-path-mode: cfg

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - gocheckcompilerdirectives
    - gochecknoinits
    - gocritic
    - misspell
    - nolintlint
    - revive
    - unconvert
    - unparam
  exclusions:
    rules:
      - linters: [errcheck]
        text: Error return value of `(.*\.Close|fmt\.Fprint(f|ln)?)` is not checked
      # Package seal reaches these through a promoted method, which the linter does not follow.
      - linters: [unused]
        text: ^(field|type) sealed\w* is unused
      - linters: [revive]
        path: _test\.go$
        text: ^context-as-argument
  settings:
    nolintlint:
      require-explanation: true
      require-specific: true
    depguard:
      rules:
        # A program that imports only pkg/reader must stay small.
        light-reader:
          files:
            - "!$test"
            - "${config-path}/internal/background/*.go"
            - "${config-path}/internal/bloom/*.go"
            - "${config-path}/internal/board/**"
            - "${config-path}/internal/cachekey/*.go"
            - "${config-path}/internal/change/*.go"
            - "${config-path}/internal/codec/*.go"
            - "${config-path}/internal/fleet/*.go"
            - "${config-path}/internal/guard/*.go"
            - "${config-path}/internal/hotset/*.go"
            - "${config-path}/internal/keyindex/*.go"
            - "${config-path}/internal/load/*.go"
            - "${config-path}/internal/memory/*.go"
            - "${config-path}/internal/notify/*.go"
            - "${config-path}/internal/queue/*.go"
            - "${config-path}/internal/redisconn/*.go"
            - "${config-path}/internal/report/*.go"
            - "${config-path}/internal/seal/*.go"
            - "${config-path}/internal/spec/**"
            - "${config-path}/internal/store/*.go"
            - "${config-path}/jobs/*.go"
            - "${config-path}/pkg/dataset/*.go"
            - "${config-path}/pkg/envelope/*.go"
            - "${config-path}/pkg/hotkey/*.go"
            - "${config-path}/internal/engine/*.go"
            - "${config-path}/internal/maintenance/*.go"
            - "${config-path}/pkg/ranking/*.go"
            - "${config-path}/pkg/reader/*.go"
          deny:
            - pkg: github.com/everwarm/everwarm/internal/pgsql
              desc: pkg/reader links no pgx
            - pkg: github.com/everwarm/everwarm/internal/feed
              desc: pkg/reader links no pgx
            - pkg: github.com/everwarm/everwarm/pkg/postgres
              desc: pkg/reader links no pgx
            - pkg: github.com/everwarm/everwarm/pkg/metrics
              desc: pkg/reader links no Prometheus
            - pkg: github.com/prometheus
              desc: pkg/reader links no Prometheus
            - pkg: github.com/everwarm/everwarm/pkg/tracing
              desc: pkg/reader links no OpenTelemetry
            - pkg: go.opentelemetry.io
              desc: pkg/reader links no OpenTelemetry
            - pkg: github.com/spf13/cobra
              desc: pkg/reader links no CLI code
            - pkg: go.yaml.in/yaml
              desc: pkg/reader links no YAML
            - pkg: gopkg.in/yaml
              desc: pkg/reader links no YAML
        # Go refuses cycles, and this keeps the parts below what puts them together.
        layers:
          files:
            - "!$test"
            - "${config-path}/internal/**"
            - "!${config-path}/internal/testbed/**"
            - "!${config-path}/internal/command/**"
          deny:
            - pkg: github.com/everwarm/everwarm/pkg/reader
              desc: internal packages are below the public entry points
            - pkg: github.com/everwarm/everwarm/pkg/worker
              desc: internal packages are below the public entry points
            - pkg: github.com/everwarm/everwarm/pkg/cli
              desc: internal packages are below the public entry points
            - pkg: github.com/everwarm/everwarm/pkg/metrics
              desc: internal packages are below the public entry points
        asynq:
          files:
            - "!$test"
            - "!${config-path}/jobs/*.go"
            - "!${config-path}/internal/queue/*.go"
            - "!${config-path}/bench/**"
          deny:
            - pkg: github.com/hibiken/asynq
              desc: only jobs and internal/queue use Asynq
        pgx:
          files:
            - "!$test"
            - "!${config-path}/pkg/postgres/*.go"
            - "!${config-path}/internal/pgsql/*.go"
            - "!${config-path}/internal/command/scaffold/*.go"
            - "!${config-path}/internal/feed/**"
            - "!${config-path}/internal/command/*.go"
            - "!${config-path}/internal/sandbox/**"
            - "!${config-path}/internal/testbed/**"
            - "!${config-path}/bench/**"
            - "!${config-path}/cmd/**"
            - "!${config-path}/examples/**"
          deny:
            - pkg: github.com/jackc/pgx
              desc: library code reaches Postgres through pkg/postgres

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
