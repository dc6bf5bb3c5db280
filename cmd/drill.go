package cmd

import (
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/ballast-ops/ballast/internal/config"
	"github.com/ballast-ops/ballast/internal/state"
)

func (a *app) drillCommand() *cobra.Command {
	var request state.DrillRequest
	var output string
	command := &cobra.Command{
		Use:   "drill sts/NAME|pod/NAME",
		Short: "Fail the primary, time the failover, and recover",
		Long: `Checks that the workload can afford it, fails its primary, times the election of a new one and
the return to full health, and ends the fault. In a Redis Cluster, a pod names its shard.
Exits 1 unless another pod took over in time. It needs no CRD.`,
		Example: "  ballast drill sts/orders-db --expect-within 30s\n  ballast drill pod/carts-0 --writes -o markdown --yes",
		Args:    cobra.ExactArgs(1),
	}
	w := addWriteFlags(command)
	command.Flags().Var(config.Choice(&request.Fault, "pause", "kill", "partition"), "fault", "pause, kill or partition; a killed pod is often back before any election")
	command.Flags().DurationVar(&request.ExpectWithin, "expect-within", time.Minute, "how long the failover may take; the fault lasts no longer")
	command.Flags().BoolVar(&request.Writes, "writes", false, "for Redis, also measure what a client sees, on a key that expires")
	command.Flags().BoolVar(&request.AcceptLoss, "accept-loss", false, "allow a drill that restarts a Redis master with no persistence, which can lose its keys")
	command.Flags().VarP(config.Choice(&output, "text", "json", "markdown"), "output", "o", "the report as text, json or markdown")
	command.RunE = func(command *cobra.Command, args []string) error {
		p, err := a.resolveCluster()
		if err != nil {
			return err
		}
		if request.Target, err = p.ref(args[0], state.KindStatefulSet, state.KindPod); err != nil {
			return err
		}
		if output != "text" {
			w.out = os.Stderr
		}
		outcome, err := a.write(command.Context(), p, w, request)
		if outcome.Drill == nil {
			return err
		}
		if printErr := printReport(outcome.Drill, output); printErr != nil {
			return printErr
		} else if err != nil {
			return errReported
		}
		return nil
	}
	return command
}

func printReport(report *state.DrillReport, output string) error {
	switch output {
	case "json":
		return encode(report, output, false)
	case "markdown":
		cell := strings.NewReplacer("|", `\|`, "<", "&lt;", "[", `\[`, "@", "&#64;")
		fmt.Printf("### Failover drill: %s\n\n| | |\n|---|---|\n", report.Target)
		for _, fact := range report.Facts() {
			fmt.Printf("| %s | %s |\n", fact[0], cell.Replace(state.Sanitize(fact[1])))
		}
	default:
		fmt.Println(strings.Join(report.Lines(), "\n"))
	}
	return nil
}
