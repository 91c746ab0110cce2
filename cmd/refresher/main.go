// Command refresher rebuilds and operates the datasets of a YAML file. See docs/cli.md.
package main

import "github.com/everwarm/everwarm/pkg/cli"

// version is set by a release, with -ldflags "-X main.version=1.2.3".
var version string

func main() { cli.MainWithVersion(version) }
