package state

import (
	"errors"
	"fmt"
)

// ErrStoppedByUser, as the cause of a context's end, leaves an operation interrupted, and keeps a
// later --no-ui from continuing it unasked.
var ErrStoppedByUser = errors.New("stopped with Ctrl-C")

// ErrDetached, as the cause of a context's end, leaves the faults that the work began in force.
var ErrDetached = errors.New("left running")

type refusal struct{ error }

func (r refusal) Unwrap() error { return r.error }

// Refuse makes the error of a request that was turned down before any write.
func Refuse(format string, args ...any) error { return refusal{fmt.Errorf(format, args...)} }

// IsRefusal reports whether err came from Refuse.
func IsRefusal(err error) bool { return errors.As(err, new(refusal)) }

// ErrorText is an error as it is shown: clean, and short even if it repeats a huge input.
func ErrorText(err error) string { return Shorten(Sanitize(err.Error()), 2000) }
