package kube

import (
	"context"
	"slices"
	"sync"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
)

// Presence says whether another project's operator is at work.
type Presence string

// The answers. Unknown means that looking was forbidden.
const (
	OperatorRunning Presence = "running"
	OperatorAbsent  Presence = "absent"
	OperatorUnknown Presence = "unknown"
)

// Describe names an operator that ballast defers to.
func (p Presence) Describe(operator string) string {
	if p == OperatorUnknown {
		return operator + " (cannot tell)"
	}
	return operator
}

const presenceLifetime = 30 * time.Second

// Signs are the traces of a running operator, in any namespace.
type Signs struct {
	// Lease is the name of its leader-election Lease, if it has one.
	Lease string
	// Deployment is a label selector for its Deployment.
	Deployment string
	// ConfinedTo, if set, gives the one namespace that such a Deployment serves, or "" for all.
	ConfinedTo func(*appsv1.Deployment) string
}

// Detector looks for one operator, and remembers the answer for a short while.
type Detector struct {
	client *Client
	signs  Signs

	mu       sync.Mutex
	presence Presence
	// confined lists the namespaces that are served, if no Deployment serves them all.
	confined []string
	asked    time.Time
}

// NewDetector makes a detector. It asks nothing yet.
func NewDetector(client *Client, signs Signs) *Detector {
	return &Detector{client: client, signs: signs}
}

// Presence looks for the operator.
func (d *Detector) Presence(ctx context.Context) (Presence, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if time.Since(d.asked) > presenceLifetime {
		presence, err := d.look(ctx)
		if err != nil {
			return OperatorUnknown, err
		}
		d.presence, d.asked = presence, time.Now()
	}
	return d.presence, nil
}

// PresenceIn is Presence for one namespace, which a running operator may not serve.
func (d *Detector) PresenceIn(ctx context.Context, namespace string) (Presence, error) {
	presence, err := d.Presence(ctx)
	d.mu.Lock()
	defer d.mu.Unlock()
	if presence == OperatorRunning && len(d.confined) > 0 && !slices.Contains(d.confined, namespace) {
		return OperatorAbsent, nil
	}
	return presence, err
}

func (d *Detector) look(ctx context.Context) (Presence, error) {
	presence := OperatorAbsent
	d.confined = nil
	for _, sign := range []func(context.Context) (bool, error){d.deploymentIsUp, d.leaseIsFresh} {
		switch seen, err := sign(ctx); {
		case seen:
			return OperatorRunning, nil
		case apierrors.IsForbidden(err):
			presence = OperatorUnknown
		case err != nil:
			return OperatorUnknown, err
		}
	}
	return presence, nil
}

func (d *Detector) leaseIsFresh(ctx context.Context) (bool, error) {
	if d.signs.Lease == "" {
		return false, nil
	}
	leases, err := d.client.CoordinationV1().Leases("").List(ctx, metav1.ListOptions{FieldSelector: "metadata.name=" + d.signs.Lease})
	if err != nil {
		return false, err
	}
	return slices.ContainsFunc(leases.Items, func(lease coordinationv1.Lease) bool {
		// The margin allows for clocks that differ, and errs towards leaving the work to the operator.
		return ptr.Deref(lease.Spec.HolderIdentity, "") != "" && lease.Spec.RenewTime != nil && time.Since(lease.Spec.RenewTime.Time) < 2*time.Minute
	}), nil
}

// deploymentIsUp counts a Deployment that wants pods even if it has none: it may be restarting.
func (d *Detector) deploymentIsUp(ctx context.Context) (bool, error) {
	deployments, err := d.client.AppsV1().Deployments("").List(ctx, metav1.ListOptions{LabelSelector: d.signs.Deployment})
	if err != nil {
		return false, err
	}
	var confined []string
	for _, deployment := range deployments.Items {
		if deployment.Status.Replicas == 0 && deployment.Spec.Replicas != nil && *deployment.Spec.Replicas == 0 {
			continue
		}
		if d.signs.ConfinedTo == nil || d.signs.ConfinedTo(&deployment) == "" {
			return true, nil
		}
		confined = append(confined, d.signs.ConfinedTo(&deployment))
	}
	d.confined = confined
	return len(confined) > 0, nil
}
