//go:build !linux

package child

import (
	"os"
	"os/exec"
)

// The sandbox refuses to start outside Linux; these only let it compile.

func tieToParent(*exec.Cmd) {}

func killGroup(*os.Process) {}
