package cnpg

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ballast-ops/ballast/controllers/workload"
	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
)

const (
	operatorSelector = "app.kubernetes.io/name=cloudnative-pg"
	presenceLifetime = 3 * time.Second
)

// presence remembers the operator's Deployments for a moment, since every Cluster needs them.
type presence struct {
	mu          sync.Mutex
	asked       time.Time
	deployments []appsv1.Deployment
}

// list is empty where they may not be listed, which needs a cluster-wide permission.
func (p *presence) list(ctx context.Context, client *kube.Client) []appsv1.Deployment {
	p.mu.Lock()
	defer p.mu.Unlock()
	if time.Since(p.asked) > presenceLifetime {
		p.asked, p.deployments = time.Now(), nil
		if list, err := client.AppsV1().Deployments("").List(ctx, metav1.ListOptions{LabelSelector: operatorSelector}); err == nil {
			p.deployments = list.Items
		} else {
			p.asked = p.asked.Add(10 * presenceLifetime)
		}
	}
	return p.deployments
}

// addOperator says whether anything would fail over: the instances never do so by themselves.
func (d *Driver) addOperator(ctx context.Context, seen *workload.Topology) {
	switch operators := d.operator.list(ctx, d.dialer.Client); {
	case len(operators) == 0:
		seen.FailoverUnseen = "only its operator fails over, and no Deployment of that was seen"
	case !slices.ContainsFunc(operators, func(operator appsv1.Deployment) bool { return operator.Status.AvailableReplicas > 0 }):
		ref := state.Ref{Kind: "deployment", Namespace: operators[0].Namespace, Name: operators[0].Name}
		seen.NoFailover = fmt.Errorf("its operator is not running (%s in %s)", ref, ref.Namespace)
		seen.FailoverFix, seen.Planned = workload.Run(state.Kubectl("describe").On(ref)), ""
	}
}
