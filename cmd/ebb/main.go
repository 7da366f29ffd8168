// Ebb empties the nodes of a cluster without taking services down.
package main

import (
	"os"

	"github.com/ebb/ebb/internal/cli"
)

func main() { os.Exit(cli.Main(os.Args[1:], os.Stdout, os.Stderr)) }
