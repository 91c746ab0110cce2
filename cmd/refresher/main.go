// Command refresher keeps the datasets of a YAML file fresh, and has the commands to
// operate them. See docs/cli.md.
package main

import "github.com/everwarm/everwarm/pkg/cli"

func main() { cli.Main() }
