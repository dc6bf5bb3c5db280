//go:build !linux

package driver

import (
	"errors"
	"os"
)

func setFlow(*os.File, bool) error { return errors.ErrUnsupported }
