// Command refresher rebuilds and operates the datasets of a YAML file. See docs/cli.md.
package main

import "github.com/everwarm/everwarm/pkg/cli"

func main() { cli.Main() }
