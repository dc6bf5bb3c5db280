package cmd

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ballast-ops/ballast/internal/state"
)

func (a *app) recoverCommand() *cobra.Command {
	var request state.RecoverRequest
	command := &cobra.Command{
		Use:   "recover KIND/NAME | --all",
		Short: "End faults, keeping their records",
		Long: `Pauses an experiment or Schedule, or aborts a Workflow, undoes its faults and waits until the pods
have started again. --all is the emergency stop: it also aborts drills, undoes faults whose owner
is gone, and exits 0 only when nothing is left that can inject.`,
		Example: "  ballast recover podchaos/carts-0-x7k2\n  ballast recover --all -A --yes",
		Args:    cobra.MaximumNArgs(1),
	}
	command.Flags().BoolVar(&request.All, "all", false, "every fault in the namespaces")
	command.Flags().BoolVar(&request.Delete, "delete", false, "then delete the experiment too")
	return a.writeCommand(command, func(p clusterConfig, args []string) (_ state.Request, err error) {
		if request.All == (len(args) == 1) {
			return nil, errors.New("name one experiment, such as podchaos/NAME, or pass --all; `ballast get chaos` lists them")
		}
		if !request.All {
			if request.Target, err = p.ref(args[0], append(state.ChaosKinds(), state.KindWorkflow)...); err != nil && !strings.Contains(args[0], "chaos/") {
				err = fmt.Errorf("%q is not an experiment: write KIND/NAME, such as podchaos/NAME or schedule/NAME, as `ballast get chaos` lists them", args[0])
			}
		}
		return request, err
	})
}
