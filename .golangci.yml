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
            - "${config-path}/pkg/reader/*.go"
            - "${config-path}/internal/rebuild/*.go"
            - "${config-path}/internal/guard/*.go"
            - "${config-path}/internal/store/*.go"
            - "${config-path}/jobs/*.go"
            - "${config-path}/pkg/dataset/*.go"
            - "${config-path}/pkg/envelope/*.go"
            - "${config-path}/pkg/hotkey/*.go"
            - "${config-path}/internal/bloom/*.go"
            - "${config-path}/internal/quiet/*.go"
          deny:
            - pkg: github.com/everwarm/everwarm/pkg/postgres
              desc: pkg/reader links no pgx
            - pkg: github.com/everwarm/everwarm/pkg/metrics
              desc: pkg/reader links no Prometheus
            - pkg: github.com/prometheus
              desc: pkg/reader links no Prometheus
            - pkg: github.com/spf13/cobra
              desc: pkg/reader links no CLI code
            - pkg: go.yaml.in/yaml
              desc: pkg/reader links no YAML
            - pkg: gopkg.in/yaml
              desc: pkg/reader links no YAML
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
            - "!${config-path}/internal/feed/**"
            - "!${config-path}/pkg/cli/*.go"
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
