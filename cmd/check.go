package cmd

import (
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/ballast-ops/ballast/internal/config"
	"github.com/ballast-ops/ballast/internal/state"
)

func (a *app) checkCommand() *cobra.Command {
	var output string
	command := &cobra.Command{
		Use:   "check",
		Short: "List what is wrong, with the command that fixes each",
		Long: `Exits 1 if there is a problem, if pods could not be read at all, or if a namespace does not exist.
A warning is no problem.
Whatever could not be read is listed as unchecked. Offline, it judges the mirror and says how old that is.`,
		Example: "  ballast check -A\n  ballast check -o json",
		Args:    cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			p, err := a.resolveCluster()
			if err != nil {
				return err
			}
			engine, err := a.read(command.Context(), p)
			if err != nil {
				return err
			}
			defer finishReading(engine)
			store := engine.Store()
			status := store.Status()
			if err := unlistable("findings", status, "pods"); state.IsRefusal(err) && store.Workloads.Len() == 0 {
				return err
			}
			findings := append(store.Findings.All(), status.Unchecked()...)
			for i := range findings {
				findings[i].Fix = p.hints.Line(findings[i].Fix)
			}
			if output == "table" {
				printFindings(findings, store.Workloads.Len(), p.hints)
			} else if err := encode(newDocument(findings, status), output, false, p.hints); err != nil {
				return err
			}
			blind := store.Workloads.Len() == 0 && len(status.Notable("pods")) > 0
			misspelt := slices.ContainsFunc(status.Sources, func(s state.Source) bool { return s.State == state.NoNamespace })
			if blind || misspelt || slices.ContainsFunc(findings, func(f state.Finding) bool { return f.Severity == state.Problem }) {
				return errReported
			}
			return nil
		},
	}
	command.Flags().VarP(config.Choice(&output, "table", "json", "yaml"), "output", "o", "table, json or yaml")
	return command
}

func printFindings(findings []state.Finding, workloads int, hints state.Hints) {
	counts := map[state.Severity]int{}
	for _, f := range findings {
		counts[f.Severity]++
		if f.Namespace != "" {
			f.Object += " in " + f.Namespace
		}
		fmt.Printf("%-9s  %s\n", f.Severity, hints.Text(f.Summary()))
		if f.Fault != "" {
			fmt.Printf("%9s  %s\n", "during", f.Fault)
		}
		fmt.Printf("%9s  %s\n\n", "fix", hints.Text(f.Fix))
	}
	fmt.Printf("%s checked: %s, %s, %d unchecked\n", state.Count(workloads, "workload"),
		state.Count(counts[state.Problem], "problem"), state.Count(counts[state.Warning], "warning"), counts[state.Unchecked])
}
