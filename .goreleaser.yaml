version: 2
project_name: everwarm

builds:
  - main: ./cmd/refresher
    binary: refresher
    env: [CGO_ENABLED=0]
    flags: [-trimpath]
    ldflags: ["-s -w -X github.com/everwarm/everwarm/pkg/cli.version={{ .Version }}"]
    goos: [linux, darwin]
    goarch: [amd64, arm64]

archives:
  - files:
      - LICENSE
      - README.md
      - CHANGELOG.md
      - docs/*
      - examples
      - deploy/Dockerfile*
      - deploy/*.json
      - deploy/*.service
      - deploy/*.sql
      - deploy/*.yaml

changelog:
  disable: true
