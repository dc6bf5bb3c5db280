//go:build !linux

package harness

import (
	"errors"
	"os"
)

func setFlow(*os.File, bool) error { return errors.ErrUnsupported }
