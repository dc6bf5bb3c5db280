package cmd

import (
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ballast-ops/ballast/internal/state"
)

func (a *app) resumeCommand() *cobra.Command {
	return a.operationCommand(&cobra.Command{
		Use: "resume NAME", Short: "Continue an interrupted operation",
		Example: "  ballast get operations\n  ballast resume resize-orders-db-x7k2q",
	}, false)
}

func (a *app) cancelCommand() *cobra.Command {
	return a.operationCommand(&cobra.Command{
		Use: "cancel NAME", Short: "Stop an operation at its next safe point",
		Example: "  ballast cancel rebalance-carts-m3p9d",
	}, true)
}

func (a *app) operationCommand(command *cobra.Command, cancel bool) *cobra.Command {
	w := addWriteFlags(command)
	command.Args = cobra.ExactArgs(1)
	command.RunE = func(command *cobra.Command, args []string) error {
		name := "operation/" + strings.TrimPrefix(args[0], "operation/")
		ref, err := state.ParseRef(name, "", "operation")
		if err != nil {
			return err
		}
		p, err := a.withoutCluster()
		if err != nil {
			return err
		}
		// An operation on a Redis given by address is in the state folder, and needs no cluster.
		if _, missing := os.Stat(filepath.Join(p.options.StateDir, "operations", ref.Name+".json")); missing != nil {
			if p, err = a.resolveCluster(); err != nil {
				return err
			}
			if ref, err = p.ref(name, "operation"); err != nil {
				return err
			}
		}
		_, err = a.write(command.Context(), p, w, state.ResumeRequest{Operation: ref, Cancel: cancel})
		return err
	}
	return command
}
