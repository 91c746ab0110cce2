// Package cli is the refresher command. A program that has datasets written in
// Go calls Main with them, and gets every command for those and for the
// datasets of its YAML file. docs/cli.md is the manual.
package cli

import (
	"github.com/everwarm/everwarm/internal/command"
	"github.com/everwarm/everwarm/pkg/dataset"
)

// version is the text for --version, which a release sets with the linker's -X
// flag. If it is empty, the main module's version is shown, as Go recorded it.
var version string

// Main runs the command line and exits. SIGINT or SIGTERM ends the command gracefully,
// and a second one ends it at once. It takes over go-redis's logger, and during `run`
// and `gateway` also slog's default one, OpenTelemetry's and SIGHUP. A crash ends
// the process with SIGABRT, and leaves a core file only if GOTRACEBACK is crash.
func Main(datasets ...dataset.Source) { command.Main(version, datasets) }
