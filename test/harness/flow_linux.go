package harness

import (
	"os"

	"golang.org/x/sys/unix"
)

func setFlow(terminal *os.File, on bool) error {
	action := unix.TCOOFF
	if on {
		action = unix.TCOON
	}
	return unix.IoctlSetInt(int(terminal.Fd()), unix.TCXONC, action)
}
