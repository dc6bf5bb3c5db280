package chaos

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"

	"github.com/ballast-ops/ballast/controllers/chaos/spec"
	"github.com/ballast-ops/ballast/controllers/workload"
	"github.com/ballast-ops/ballast/internal/state"
)

const podsInPlan = 50

func (c *Applier) describe(ctx context.Context, plan *state.Plan, drafts []*draft, targets workload.Targets, operator meshPresence) {
	var down []*corev1.Pod
	var primaries []string
	verb := "may hit"
	spread := slices.ContainsFunc(drafts, func(d *draft) bool { return d.meta.Namespace != drafts[0].meta.Namespace })
	for _, d := range drafts {
		takesDown := slices.Contains([]string{spec.PodFailure, spec.PodKill, spec.ContainerKill, spec.Partition}, d.action())
		for _, p := range d.picks {
			// A Schedule that draws some pods does not hit them all at once.
			atOnce := len(p.pods)
			if d.schedule != nil {
				atOnce = p.most()
			}
			for i, pod := range p.pods {
				role := targets.Member(pod)
				if i < podsInPlan {
					plan.Table = append(plan.Table, planRow(d, p.Key, pod, role, spread))
				}
				if !takesDown || p.Key != spec.MainKey {
					continue
				}
				if role.Primary {
					primaries = append(primaries, pod.Name)
					if atOnce == len(p.pods) {
						verb = "hits"
					}
				}
				if i < atOnce && !slices.ContainsFunc(down, func(other *corev1.Pod) bool { return other.UID == pod.UID }) {
					down = append(down, pod)
				}
			}
			if more := len(p.pods) - podsInPlan; more > 0 {
				plan.Table = append(plan.Table, []string{d.meta.Name, d.action(), fmt.Sprintf("and %d more", more), "", ""})
			}
			if len(p.absent) > 0 {
				plan.Warnings = append(plan.Warnings, "Named in selector.pods, but not found: "+state.JoinMax(p.absent, 5)+".")
			}
			if len(p.spared) > 0 {
				plan.Steps = append(plan.Steps, "Spared, as protected: "+state.JoinMax(p.spared, 5)+".")
			}
		}
		steps, warnings := explain(d, operator == "")
		plan.Steps, plan.Warnings = append(plan.Steps, steps...), append(plan.Warnings, warnings...)
	}
	if len(plan.Table) == 1 {
		plan.Table = nil
	}
	plan.Title = "Apply " + state.Count(len(drafts), "experiment")
	if len(drafts) == 1 {
		plan.Title, plan.Target = fmt.Sprintf("Apply %s as %s", drafts[0].action(), drafts[0].ref()), drafts[0].ref()
	}
	if len(primaries) > 0 {
		plan.TypedName = primaries[0]
		if len(primaries) > 1 {
			plan.TypedName = drafts[0].meta.Name
		}
		plan.Warnings = slices.Insert(plan.Warnings, 0, "It "+verb+" a primary: "+state.JoinMax(primaries, 5)+".")
	}
	plan.Warnings = lo.Uniq(slices.Concat(plan.Warnings, targets.Impact(down), workload.BudgetImpact(ctx, c.Client, down), whoInjects(operator)))
	plan.Steps = lo.Uniq(plan.Steps)
}

func planRow(d *draft, selectorKey string, pod *corev1.Pod, role workload.Member, spread bool) []string {
	name, action, word := pod.Name, d.action(), cmp.Or(role.Role, "-")
	if spread || pod.Namespace != d.meta.Namespace {
		name = pod.Namespace + "/" + name
	}
	if selectorKey == spec.TargetKey {
		action += " (far end)"
	} else if d.schedule != nil {
		action += " (candidate)"
	}
	if role.Primary {
		word += " (PRIMARY)"
	}
	status, _ := workload.PodStatus(pod)
	return []string{d.meta.Name, action, name, word, cmp.Or(role.Down, status)}
}

// explain says what a fault does and how it ends. byUs is false where Chaos Mesh injects it.
func explain(d *draft, byUs bool) (steps, warnings []string) {
	if d.foreign != nil {
		return nil, nil
	}
	e := d.experiment
	if d.schedule != nil {
		steps = append(steps, fmt.Sprintf("%s runs at %q (UTC), with mode %s, for as long as a reconciler runs.", d.meta.Name, d.schedule.Schedule, strings.TrimSpace(e.Common().Mode+" "+e.Common().Value)))
	}
	switch duration := e.Common().Duration; {
	case d.action() == spec.PodKill && e.Pod.GracePeriod == 0:
		warnings = append(warnings, "A forced delete ignores disruption budgets, and the old process may overlap its replacement. It cannot be undone.")
	case spec.IsOneShot(d.action()):
		steps = append(steps, "A kill happens once and cannot be undone.")
	case d.action() == spec.PodFailure:
		steps = append(steps, fmt.Sprintf("Swap the images for a pause image, and restore them after %s or on recover.", duration))
	case !byUs:
		steps = append(steps, fmt.Sprintf("It ends after %s or on recover.", duration))
	default:
		steps = append(steps, fmt.Sprintf("It runs in ephemeral containers, and ends inside the pod after %s even if ballast is killed.", duration))
	}
	if byUs && e.Stress != nil {
		warnings = append(warnings, "The load is not charged to the target container's limits: it presses on the pod and its node.")
	}
	if byUs && e.Network != nil && e.Network.Action != "bandwidth" {
		if _, drops := e.Network.DropPercent(); !drops {
			steps = append(steps, "It needs netem in the node's kernel; the record says so if that is missing.")
		}
	}
	return steps, warnings
}

func whoInjects(operator meshPresence) []string {
	switch {
	case operator == meshUnknown:
		return []string{"ballast may not look for Chaos Mesh, so it only creates the resource and watches. If none runs here, pass --manage chaos."}
	case operator != "":
		return []string{"Chaos Mesh is running: ballast only creates the resource, and Chaos Mesh injects."}
	}
	return nil
}
