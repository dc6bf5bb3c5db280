package maintenance

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/samber/lo"

	"github.com/ballast-ops/ballast/controllers/runner"
	"github.com/ballast-ops/ballast/internal/state"
)

// reviewOf describes a journal's stored plan, which is what will run whatever its command says.
func reviewOf[P any](describe func(*runner.Journal, P) state.Plan) runner.Reviewer {
	return func(_ context.Context, journal *runner.Journal) (state.Plan, error) {
		var stored P
		if err := json.Unmarshal(journal.Plan, &stored); err != nil {
			return state.Plan{}, fmt.Errorf("its stored plan is damaged: %w", err)
		}
		return describe(journal, stored), nil
	}
}

func describeSwitchover(journal *runner.Journal, p switchoverPlan) state.Plan {
	step := fmt.Sprintf("Move any primary of %s off %s", strings.Join(journal.Workloads, ", "), strings.Join(p.Pods, ", "))
	return state.Plan{Steps: []string{step + lo.Ternary(p.To == "", "", ", to "+p.To) + "."}}
}

func describeRestart(_ *runner.Journal, p restartPlan) state.Plan {
	step := fmt.Sprintf("Restart those of %s that it has not restarted yet, the primary last.", strings.Join(p.names(), ", "))
	if p.Mark != "" {
		step = fmt.Sprintf("Follow the operator's restart of %s, and ask for that if it has not yet.", strings.Join(p.names(), ", "))
	}
	shown := state.Plan{Steps: []string{step}, Warnings: lossWarning(p.AcceptLoss)}
	if p.GracePeriod != nil {
		shown.Steps = append(shown.Steps, fmt.Sprintf("Give each pod %d s to stop.", *p.GracePeriod))
	}
	return shown
}

// reviewDrain keeps a process that sees only some namespaces from taking a drain up.
func (s *Controller) reviewDrain(ctx context.Context, journal *runner.Journal) (state.Plan, error) {
	shown, err := reviewOf(describeDrain)(ctx, journal)
	return shown, cmp.Or(err, s.checkScope(ctx))
}

func describeDrain(journal *runner.Journal, p drainPlan) state.Plan {
	at := reached(p.Nodes, journal.Step)
	left := DrainRequest{Nodes: p.Nodes[at:], DrainOptions: p.Options}
	shown := state.Plan{Steps: []string{fmt.Sprintf("What is left: %s.", left.Command())}, Warnings: lossWarning(p.Options.AcceptLoss)}
	if journal.Step != "" {
		shown.OnCancel = fmt.Sprintf("It uncordons %s, drained or not, unless someone else had cordoned %s.", strings.Join(p.Nodes[:at+1], ", "), state.ByNumber(at+1, "it", "them"))
	}
	return shown
}

func lossWarning(accepted bool) []string {
	return lo.Ternary(accepted, []string{"It was begun with --accept-loss, which still holds: data that goes with a pod is given up."}, nil)
}
