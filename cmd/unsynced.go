package cmd

import (
	"fmt"
	"os"
	"time"

	"github.com/ballast-ops/ballast/internal/state"
)

// unlistable says why an empty list would not mean "none".
func unlistable(name string, status state.Status, needed ...string) error {
	for _, source := range status.UnsyncedSources(needed...) {
		switch {
		case source.NeverSynced() && status.Link.State == state.Offline:
			return state.Refuse("offline, and the mirror cannot list %s (%s): %s", name, source, status.Link.Reason)
		case source.NeverSynced(), source.State != state.Stale && source.Namespace != "":
			return fmt.Errorf("cannot list %s: %s; %s", name, source, state.Status{Sources: []state.Source{source}}.Unchecked()[0].Fix)
		}
	}
	return nil
}

func warnOfUnsynced(status state.Status) {
	if asOf := status.AsOf(); !asOf.IsZero() && status.Link.State == state.Offline {
		fmt.Fprintf(os.Stderr, "warning: offline, so this is the mirror as of %s, %s ago: %s\n", state.Timestamp(asOf), state.FormatDuration(time.Since(asOf)), status.Link.Reason)
	} else if !asOf.IsZero() {
		fmt.Fprintf(os.Stderr, "warning: some of this is as of %s, %s ago\n", state.Timestamp(asOf), state.FormatDuration(time.Since(asOf)))
	}
	for _, source := range status.Notable() {
		fmt.Fprintln(os.Stderr, "warning:", source)
	}
	for _, ref := range status.Queued {
		fmt.Fprintf(os.Stderr, "warning: a recover of %s is queued, and will be sent by the next run that reaches the server and is not read-only\n", state.Sanitize(ref.Args()))
	}
}
