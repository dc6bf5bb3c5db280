package cmd

import (
	"context"
	"errors"
	"os"

	"github.com/ballast-ops/ballast/internal/credential"
	"github.com/ballast-ops/ballast/internal/state"
)

// runRelay runs as the relay that client-go runs in a plugin's place. Its parent reports any failure.
func runRelay(args []string) (code int, isRelay bool) {
	if len(args) != 3 || args[1] != credential.RelayCommand {
		return 0, false
	}
	if credential.Relay(args[2], os.Stdout) != nil {
		return exitFailed, true
	}
	return 0, true
}

// endPlugins keeps a credential plugin from holding up the exit after a signal, and gives what ends
// them all at once.
func (a *app) endPlugins(ctx context.Context) func() {
	context.AfterFunc(ctx, func() {
		// After Ctrl-C the user is still there, and may have to log in for a fault to be recovered.
		if !errors.Is(context.Cause(ctx), state.ErrStoppedByUser) {
			a.plugins.BeginExit()
		}
	})
	return a.plugins.Close
}
