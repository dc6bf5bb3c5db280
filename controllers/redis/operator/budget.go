package operator

import (
	"context"
	"slices"

	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/ballast-ops/ballast/controllers/driver/redis/pods"
	"github.com/ballast-ops/ballast/internal/kube"
)

// budget lets a drain take one pod at a time. As Ready means in sync, no shard loses both its copies.
func (r *redisResource) budget() *policyv1.PodDisruptionBudget {
	return &policyv1.PodDisruptionBudget{
		ObjectMeta: r.meta(r.Name+"-redis", map[string]string{"app": r.Name}),
		Spec: policyv1.PodDisruptionBudgetSpec{
			MaxUnavailable: new(intstr.FromInt32(1)),
			Selector:       &metav1.LabelSelector{MatchLabels: map[string]string{pods.ResourceLabel: r.Name}},
		},
	}
}

// readBudgets keeps a failure for budgetWrite, so that it holds up no healing.
func (o *owned) readBudgets(ctx context.Context, client *kube.Client, r *redisResource) {
	if !r.isCluster() {
		return
	}
	list, err := client.PolicyV1().PodDisruptionBudgets(r.Namespace).List(ctx, metav1.ListOptions{})
	o.budgetsUnread = err
	if err == nil {
		o.budgets = list.Items
	}
}

func (o *owned) budgetWrite(r *redisResource) *write {
	if !r.isCluster() {
		return nil
	}
	wanted := r.budget()
	if o.budgetsUnread != nil {
		return &write{object: "poddisruptionbudgets", text: "Look for a PodDisruptionBudget", run: func(context.Context, *kube.Client) error { return o.budgetsUnread }}
	}
	i := slices.IndexFunc(o.budgets, func(b policyv1.PodDisruptionBudget) bool { return b.Name == wanted.Name && b.Labels["app"] == r.Name })
	if i >= 0 {
		live := o.budgets[i].DeepCopy()
		if !adopt(&live.ObjectMeta, wanted.ObjectMeta) && equality.Semantic.DeepEqual(live.Spec, wanted.Spec) {
			return nil
		}
		live.Spec = wanted.Spec
		return &write{object: "poddisruptionbudget/" + live.Name, text: "Update PodDisruptionBudget " + live.Name, run: func(ctx context.Context, c *kube.Client) error {
			_, err := c.PolicyV1().PodDisruptionBudgets(live.Namespace).Update(ctx, live, updateOptions)
			return err
		}}
	}
	// Kubernetes evicts no pod that has two budgets, so a user's own stands in for ours.
	for _, other := range o.budgets {
		selector, err := metav1.LabelSelectorAsSelector(other.Spec.Selector)
		for _, pod := range o.pods {
			if err == nil && selector.Matches(labels.Set(pod.Labels)) {
				return nil
			}
		}
	}
	return &write{object: "poddisruptionbudget/" + wanted.Name, text: "Create PodDisruptionBudget " + wanted.Name, run: func(ctx context.Context, c *kube.Client) error {
		_, err := c.PolicyV1().PodDisruptionBudgets(wanted.Namespace).Create(ctx, wanted, createOptions)
		return err
	}}
}
