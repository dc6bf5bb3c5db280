// Ballast is a terminal operations console for databases on Kubernetes.
package main

import (
	"os"

	"github.com/ballast-ops/ballast/cmd"
)

func main() { os.Exit(cmd.Main(os.Args)) }
