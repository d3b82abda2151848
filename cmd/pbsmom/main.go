// Command pbsmom runs a node's jobs.
package main

import (
	"os"

	"github.com/peerbatch/peerbatch/pkg/cli"
	"github.com/peerbatch/peerbatch/pkg/mom"
)

func main() {
	os.Exit(cli.Run(mom.Command(), os.Args[1:]))
}
