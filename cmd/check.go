package cmd

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"
	"github.com/spf13/cobra"

	"github.com/ballast-ops/ballast/internal/config"
	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/views"
)

// checked is what `check -o json` prints.
type checked struct {
	document
	Summary state.Tally `json:"summary"`
	// Workloads has each database's answers.
	Workloads []state.Workload `json:"workloads"`
	// Skipped names the checks that need a cluster-wide permission, and had no data.
	Skipped []string `json:"skipped,omitempty"`

	findings []state.Finding
	// misspelt is true where a namespace does not exist.
	misspelt bool
}

func (a *app) checkCommand() *cobra.Command {
	var output string
	command := &cobra.Command{
		Use:   "check [TARGET]",
		Short: "Ask each database how it is, and list what is wrong with the command that fixes it",
		Long: `Exits 0 if everything was read live and no problem was seen. A warning is no problem.
Exits 1 on a problem, or if a namespace does not exist.
Exits 3 if no problem was seen, but something could not be read: offline, forbidden or unreachable.
A workload that no driver knows is counted as "readiness only", and leaves the exit code alone.
TARGET is sts/NAME, pod/NAME, redis/NAME, cluster/NAME, or a workload's name as ballast prints it.`,
		Example:           "  ballast check -A\n  ballast check sts/orders-db -o json",
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: a.completeTarget(state.DatabaseKinds()),
		RunE: func(command *cobra.Command, args []string) error {
			if contexts, err := a.severalContexts(); err != nil {
				return err
			} else if len(contexts) > 0 {
				return a.checkSeveral(command.Context(), contexts, args, output)
			}
			p, err := a.resolveCluster()
			if err != nil {
				return err
			}
			result, finish, err := a.check(command.Context(), p, args)
			if err != nil {
				return err
			}
			defer finish()
			if output == "table" {
				result.print(p.hints, len(args) > 0)
			} else if err := encode(result, output, false, p.hints); err != nil {
				return err
			}
			return result.exit()
		},
	}
	command.Flags().VarP(config.Choice(&output, "table", "json", "yaml"), "output", "o", "table, json or yaml")
	a.addAllContexts(command)
	return command
}

// checkSeveral reports a context that could not be read as unchecked.
func (a *app) checkSeveral(ctx context.Context, contexts, args []string, output string) error {
	var total checked
	var refusals []error
	merged := mergedDocument{Summary: &total.Summary}
	sideBySide(ctx, a.resolveEach(contexts), func(ctx context.Context, p clusterConfig) (checked, func(), error) { return a.check(ctx, p, args) }, func(batch []answer[checked]) {
		for _, got := range batch {
			result := got.value
			if got.err != nil {
				result, refusals = unread(got.err), append(refusals, got.err)
				result.findings[0].Check, result.findings[0].Object = "unread", "context"
			}
			merged.add(got.clusterConfig, result, got.err)
			if total.Summary, total.misspelt = total.Summary.Plus(result.Summary), total.misspelt || result.misspelt; output == "table" {
				fmt.Printf("== %s\n", got.context)
				result.print(got.hints, len(args) > 0)
				fmt.Println()
			}
		}
	})
	if output == "table" {
		fmt.Printf("%s, %s\n", state.Count(len(contexts), "context"), summaryOf(total.Summary))
	} else if err := encode(merged, output, false, state.Hints{}); err != nil {
		return err
	}
	if len(refusals) == len(contexts) {
		return refusals[0]
	}
	return total.exit()
}

// check reads one cluster. The caller prints the result before it calls finish, which stores the mirror.
func (a *app) check(ctx context.Context, p clusterConfig, args []string) (result checked, finish func(), err error) {
	target, err := targetOf(p, args)
	if err != nil {
		return result, nil, err
	}
	engine, err := a.read(ctx, p, state.ReadProcess)
	if errors.As(err, new(notRead)) {
		return unread(err), func() {}, nil
	} else if err != nil {
		return result, nil, err
	}
	if result, err = judge(engine.Store(), target); err != nil {
		engine.Stop()
		return result, nil, err
	}
	for i := range result.findings {
		result.findings[i].Fix = p.hints.Line(result.findings[i].Fix)
	}
	return result, func() { finishReading(engine) }, nil
}

// unread is the result for a cluster of which nothing is known.
func unread(why error) checked {
	findings := []state.Finding{{Severity: state.Unchecked, Check: "offline", Object: "link", Evidence: state.ErrorText(why), Fix: "mend that, then check again"}}
	return checked{document: document{Stale: true, AsOf: time.Now().UTC(), Items: findings}, Summary: state.Tally{Unchecked: 1}, Workloads: []state.Workload{}, findings: findings}
}

func judge(store *state.Store, target state.Ref) (checked, error) {
	status := store.Status()
	result := checked{Workloads: store.Workloads.All(), findings: store.Findings.All()}
	if target.Name != "" {
		related, found := store.Find(target)
		if !found && len(status.UnsyncedSources("pods", "statefulsets")) == 0 {
			return result, state.Refuse("%s not found in namespace %q: check the name and -n; %s lists what is there", target, target.Namespace, state.Ballast("get roles").In(target.Namespace).Hint())
		}
		result.Workloads, result.findings = lo.Ternary(found, []state.Workload{related.Workload}, nil), related.Findings
	}
	result.findings = append([]state.Finding{}, slices.Concat(result.findings, status.Unchecked())...) // [] in JSON, and never null
	if pending := store.Databases.Count(state.ClassPending); pending > 0 && len(status.UnsyncedSources("pods")) == 0 {
		result.findings = append(result.findings, state.Finding{
			Severity: state.Unchecked, Check: "database-unread", Object: "databases", Fix: "check again, or raise --link-timeout",
			Evidence: fmt.Sprintf("the link failed while %s asked", state.ByNumber(pending, "one was being", "several were being")),
		})
	}
	result.document, result.Workloads = newDocument(result.findings, status), append([]state.Workload{}, result.Workloads...)
	counts := lo.CountValuesBy(result.findings, func(f state.Finding) state.Severity { return f.Severity })
	result.Summary = state.Tally{
		Total: len(result.Workloads), Problems: counts[state.Problem], Warnings: counts[state.Warning], Unchecked: counts[state.Unchecked],
		ReadinessOnly: lo.CountBy(result.Workloads, state.Workload.ReadinessOnly),
	}
	result.misspelt = slices.ContainsFunc(status.Sources, func(s state.Source) bool { return s.State == state.NoNamespace })
	parts := lo.FlatMap(result.Workloads, func(w state.Workload, _ int) []state.Name { return w.Workloads() })
	if slices.ContainsFunc(store.Volumes.OfAll(parts), func(v state.Volume) bool { return v.Pod != "" && v.TotalBytes == 0 }) {
		result.Skipped = append(result.Skipped, "volume-nearly-full")
	}
	if slices.ContainsFunc(result.Workloads, func(w state.Workload) bool {
		return w.Survives.Zone.Answer == state.Unknown && w.Survives.Node.Answer != state.Unknown
	}) {
		result.Skipped = append(result.Skipped, "same-zone")
	}
	return result, nil
}

func (c checked) exit() error {
	switch {
	case c.Summary.Problems > 0 || c.misspelt:
		return errReported
	case c.Summary.Unchecked > 0:
		return errUnchecked
	}
	return nil
}

var whySkipped = map[string]string{"volume-nearly-full": "how full the volumes are (no figures from the kubelet)", "same-zone": "zones (the nodes have none, or may not be listed)"}

func (c checked) print(hints state.Hints, withAnswers bool) {
	for _, f := range c.findings {
		if f.Namespace != "" {
			f.Object += " in " + f.Namespace
		}
		fmt.Printf("%-9s  %s\n", f.Severity, hints.Text(f.Summary()))
		if f.Detail != "" {
			fmt.Printf("%9s  %s\n", "detail", f.Detail)
		}
		if during := f.During(); during != "" {
			fmt.Printf("%9s  %s\n", "during", during)
		}
		fmt.Printf("%9s  %s\n\n", "fix", hints.Text(f.Fix))
	}
	for _, w := range c.Workloads {
		if withAnswers && w.Driver != "" {
			fmt.Printf("%s takes writes: %s\n", w.Target, w.Writable)
			for _, loss := range views.Losses(w.Survives) {
				fmt.Printf("  survives losing %s %s: %s\n", lo.Ternary(loss.Name == "primary", "its", "a"), loss.Name, loss.Verdict)
			}
		}
	}
	if len(c.Skipped) > 0 {
		fmt.Printf("Not known: %s.\n", strings.Join(lo.Map(c.Skipped, func(check string, _ int) string { return whySkipped[check] }), "; "))
	}
	fmt.Println(summaryOf(c.Summary))
}

func summaryOf(s state.Tally) string {
	return fmt.Sprintf("%s checked: %s, %s, %d unchecked%s", state.Count(s.Total, "workload"), state.Count(s.Problems, "problem"), state.Count(s.Warnings, "warning"),
		s.Unchecked, lo.Ternary(s.ReadinessOnly > 0, fmt.Sprintf(", %d readiness only", s.ReadinessOnly), ""))
}
