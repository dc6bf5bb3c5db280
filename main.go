// Ballast is a terminal operations console for databases on Kubernetes.
package main

import (
	"os"

	"github.com/ballast-ops/ballast/internal/cli"
)

func main() { os.Exit(cli.Main(os.Args)) }
