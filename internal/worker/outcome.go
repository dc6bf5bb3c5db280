package worker

import (
	"errors"
	"fmt"
)

// A step of work has three outcomes: done, which is nil; Waiting; and Terminal. Any other error is
// a temporary failure, such as a lost link, and whoever runs the step decides how often to try again.

type waiting struct{ error }

func (w waiting) Unwrap() error { return w.error }

// Waiting names what has to happen before the step can be done.
func Waiting(format string, args ...any) error { return waiting{fmt.Errorf(format, args...)} }

// IsWaiting reports whether err came from Waiting.
func IsWaiting(err error) bool { return errors.As(err, new(waiting)) }

type terminal struct{ error }

func (t terminal) Unwrap() error { return t.error }

// Terminal marks an error that no retry will get past. It leaves nil alone.
func Terminal(err error) error {
	if err == nil {
		return nil
	}
	return terminal{err}
}

// Terminalf makes a Terminal error.
func Terminalf(format string, args ...any) error { return terminal{fmt.Errorf(format, args...)} }

// IsTerminal reports whether err came from Terminal.
func IsTerminal(err error) bool { return errors.As(err, new(terminal)) }
