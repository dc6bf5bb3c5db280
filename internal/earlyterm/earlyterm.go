// Package earlyterm hides TERM while packages initialise. bubbletea's init asks the terminal for
// its background colour and waits five seconds for one that never answers, unless TERM is "dumb".
//
// It imports only os, and its import path sorts ahead of bubbletea's, so it initialises first.
package earlyterm

import "os"

var term, wasSet = os.LookupEnv("TERM")

func init() { _ = os.Setenv("TERM", "dumb") }

// Restore puts TERM back. Call it first thing.
func Restore() {
	if wasSet {
		_ = os.Setenv("TERM", term)
	} else {
		_ = os.Unsetenv("TERM")
	}
}
