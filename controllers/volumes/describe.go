package volumes

import (
	"context"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ballast-ops/ballast/internal/state"
)

func (d *draft) nothingToDo() string {
	if d.plan.Remains == "" {
		return fmt.Sprintf("%s already satisfies %s: nothing to do.", d.request.Target, d.plan.Goal)
	}
	return fmt.Sprintf("%s: nothing to do for the claims that ballast can bring to %s. %s.", d.request.Target, d.plan.Goal, d.plan.Remains)
}

func (s *Controller) describe(ctx context.Context, d *draft) {
	p, target := d.plan, d.request.Target
	d.shown.Title = fmt.Sprintf("Resize %s to %s", target, p.Goal)
	if p.Volume != "" {
		d.shown.Title = fmt.Sprintf("Resize volume %s of %s to %s", p.Volume, target, p.Goal)
	}
	s.describeClaims(ctx, d)
	if d.request.Size.Relative() {
		d.shown.NeedsPerson = repeats(p, d.claims, d.journals, time.Now())
	}
	// A set that is left alone still agrees with its source.
	if source := sourceOf(d.target); source != "" && !p.Forced && p.Restore == nil && (p.Recreate || d.editsTarget || p.Claim != "") {
		d.warn("%s still holds the old value: change it there too, or its next sync will fail or undo this.", source)
	}
	d.describeSteps()
	d.shown.Steps = append(d.shown.Steps, d.remains...)
}

func (s *Controller) describeClaims(ctx context.Context, d *draft) {
	p, target := d.plan, d.request.Target
	mounted := s.mountedClaims(ctx, target.Namespace)
	d.shown.Table = [][]string{{"CLAIM", "FROM", "TO", ""}}
	for _, c := range d.claims {
		d.shown.Table = append(d.shown.Table, planRow(c, p.Goal, mounted == nil || mounted[c.Name]))
		if isBound(c) && p.Goal.changesRequest(c) {
			d.warn("Growth cannot be undone: a volume never shrinks.")
		}
		if isLargeGrowth(c, p.Goal) && d.shown.TypedName == "" {
			d.shown.TypedName = target.Name
			d.warn("%s is more than %d times the present %s.", &p.Goal.Size, state.TypedAbove, capacityOf(c))
		}
	}
}

func (d *draft) describeSteps() {
	p := d.plan
	switch {
	case p.watches():
		d.say("Watch the operator change the claims.")
	case p.Claim != "":
		d.say("Change the claim, and wait for its driver. No pod restarts.")
	case len(d.claims) > 0:
		d.say("Change the claims, %s. No pod restarts.", p.pace())
	}
	if p.Recreate && p.Restore == nil {
		d.say("Save sts/%s, delete it without its pods or claims, and create it with the new template. That step cannot be cancelled.", p.Set)
	}
}

// mountedClaims is nil when pods cannot be read.
func (s *Controller) mountedClaims(ctx context.Context, namespace string) map[string]bool {
	pods, err := s.Client.CoreV1().Pods(namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil
	}
	mounted := map[string]bool{}
	for i := range pods.Items {
		for _, name := range claimNames(&pods.Items[i]) {
			mounted[name] = mounted[name] || mounts(&pods.Items[i], name)
		}
	}
	return mounted
}
