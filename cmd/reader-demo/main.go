// Command reader-demo runs a small shop on everwarm, and a page that measures
// it beside plain cache-aside. With no flags it starts its own servers.
package main

import (
	"os"

	"github.com/everwarm/everwarm/cmd/reader-demo/internal/demo"
)

func main() { os.Exit(demo.Main()) }
