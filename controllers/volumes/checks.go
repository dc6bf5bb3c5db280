package volumes

import (
	"context"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
)

// checkClaims refuses a goal that a PVC cannot reach. A plan that follows someone's edit leaves
// such PVCs out instead, and with them the template.
func (s *Controller) checkClaims(ctx context.Context, d *draft) error {
	g, names := d.plan.Goal, []string{d.plan.Goal.Class}
	for _, c := range d.claims {
		names = append(names, namedClass(c), effectiveClass(c))
	}
	known, err := readClasses(ctx, s.Client, names...)
	if err != nil {
		return err
	}
	if class, read := known[g.Class]; read && class == nil {
		return fmt.Errorf("storage class %s does not exist: `kubectl get storageclass` lists them", g.Class)
	}
	follows := d.plan.Tidb != nil && d.plan.Tidb.Follows
	for _, c := range d.claims {
		if !isBound(c) {
			continue
		}
		switch why := known.whyBlocked(c, g, s.Modifiers); {
		case infeasible(c) && !g.changesRequest(c):
			return fmt.Errorf("pvc/%s: %s; %s", c.Name, statusOf(c, "", c.CreationTimestamp.Time).reason, lowerHint(c))
		case why == "":
		case follows && !g.shrinks(c):
			d.plan.Skip, d.plan.Recreate = append(d.plan.Skip, c.Name), false
		case g.raises(c) && known[namedClass(c)] != nil && known.whyFixed(c) != "":
			return fmt.Errorf("pvc/%s: %s; if its driver can expand, set allowVolumeExpansion: true on the class", c.Name, why)
		case g.shrinks(c):
			return fmt.Errorf("pvc/%s: %s; ask for a larger size", c.Name, why)
		default:
			return fmt.Errorf("pvc/%s: %s", c.Name, why)
		}
	}
	d.claims = slices.DeleteFunc(d.claims, func(c *claim) bool { return !d.plan.covers(c.Name) })
	// A template may come down to the size of PVCs that never reached it, and no further.
	if d.template != nil && g.shrinks(d.template) && !slices.ContainsFunc(d.claims, isBound) {
		return fmt.Errorf("the template of sts/%s is %s already, and a volume cannot shrink to %s; ask for a larger size", d.plan.Set, requestOf(d.template), &g.Size)
	}
	return s.checkAttributes(ctx, d, known)
}

func lowerHint(c *claim) string {
	return fmt.Sprintf("lower the request by resizing to a smaller size above %s", capacityOf(c))
}

func (s *Controller) checkAttributes(ctx context.Context, d *draft, known classes) error {
	name := d.plan.Goal.AttributesClass
	if name == "" {
		return nil
	}
	driver, err := s.attributesDriver(ctx, name)
	switch {
	case apierrors.IsNotFound(err):
		return fmt.Errorf("VolumeAttributesClass %s does not exist: `kubectl get volumeattributesclass` lists them", name)
	case apierrors.IsForbidden(err):
		d.warn("VolumeAttributesClass %s may not be read, so it was not checked.", name)
		return nil
	case err != nil:
		return err
	}
	for _, c := range d.claims {
		if class := known[namedClass(c)]; class != nil && class.Provisioner != driver && d.plan.Goal.changesAttributes(c) {
			return fmt.Errorf("VolumeAttributesClass %s is for the driver %s, but pvc/%s is served by %s; choose another", name, driver, c.Name, class.Provisioner)
		}
	}
	return nil
}

// attributesDriver also tries the beta API, which is all that Kubernetes 1.31 to 1.33 have.
func (s *Controller) attributesDriver(ctx context.Context, name string) (string, error) {
	class, err := s.Client.StorageV1().VolumeAttributesClasses().Get(ctx, name, metav1.GetOptions{})
	if !apierrors.IsNotFound(err) {
		return class.DriverName, err
	}
	beta, err := s.Client.StorageV1beta1().VolumeAttributesClasses().Get(ctx, name, metav1.GetOptions{})
	return beta.DriverName, err
}

// checkWrites makes sure, before the first write, that the last will be accepted.
func (s *Controller) checkWrites(ctx context.Context, d *draft) error {
	client, namespace := s.Client, d.request.Target.Namespace
	permissions := []kube.Permission{{Verb: "get", Resource: "persistentvolumeclaims"}}
	if !d.plan.watches() {
		permissions = append(permissions, kube.Permission{Verb: "patch", Resource: "persistentvolumeclaims"})
	}
	if d.plan.Recreate {
		permissions = append(permissions, recreationPermissions(d.set)...)
	}
	if err := client.Require(ctx, namespace, permissions...); err != nil {
		return err
	}
	if err := s.checkQuotas(ctx, d); err != nil {
		return err
	}
	if d.plan.watches() {
		return s.checkCloud(ctx, d)
	}
	if d.plan.Recreate {
		if err := s.checkRecreation(ctx, d); err != nil {
			return err
		}
	}
	if err := rehearseClaims(ctx, client, d.claims, d.plan.Goal); err != nil {
		return err
	}
	return s.checkCloud(ctx, d)
}

func (s *Controller) checkRecreation(ctx context.Context, d *draft) error {
	r := s.recreationOf(d.request.Target.Namespace, d.plan)
	if d.plan.Restore != nil {
		return r.rehearseRestore(ctx, d.set)
	}
	why, err := r.pendingRollout(ctx, d.set.StatefulSet)
	if err != nil {
		return err
	}
	if why.reason != "" {
		return fmt.Errorf("sts/%s cannot be re-created now: %s. A PVC that cannot wait can grow with pvc/NAME", d.plan.Set, why.reason)
	}
	_, err = r.rehearse(ctx, d.set)
	return err
}

func (s *Controller) recreationOf(namespace string, p plan) *recreation {
	r := &recreation{client: s.Client, set: state.Name{Namespace: namespace, Name: p.Set}, volume: p.Volume, goal: p.Goal, uid: p.UID}
	// The owner of a TidbCluster's set is the target itself.
	r.forced = p.Forced || p.Tidb != nil
	if p.Restore != nil && p.Restore.AsSaved {
		r.goal = goal{}
	}
	return r
}

func (s *Controller) checkQuotas(ctx context.Context, d *draft) error {
	quotas, err := s.Client.CoreV1().ResourceQuotas(d.request.Target.Namespace).List(ctx, metav1.ListOptions{})
	if apierrors.IsForbidden(err) {
		d.warn("Quotas may not be read here, so their sum over all PVCs was not checked.")
		return nil
	} else if err != nil {
		return fmt.Errorf("cannot read the quotas: %w", err)
	}
	for _, quota := range quotas.Items {
		if err := overQuota(quota, d.claims, d.plan.Goal); err != nil {
			return err
		}
	}
	return nil
}

// rehearseClaims lets the server judge each patch: limit ranges, webhooks, and classes that may not be read.
func rehearseClaims(ctx context.Context, client *kube.Client, claims []*claim, g goal) error {
	var group errgroup.Group
	group.SetLimit(8)
	for _, c := range claims {
		if !isBound(c) || !g.changesRequest(c) && !g.changesAttributes(c) {
			continue
		}
		group.Go(func() error {
			result, err := sendPatch(ctx, client, c, g.ask(c, claimPatch{}), metav1.PatchOptions{DryRun: []string{metav1.DryRunAll}})
			if err != nil {
				return fmt.Errorf("the server would refuse to change pvc/%s: %w", c.Name, err)
			} else if g.changesAttributes(result) {
				return fmt.Errorf("this cluster ignores the attributes class of pvc/%s: turn on its VolumeAttributesClass feature", c.Name)
			}
			return nil
		})
	}
	return group.Wait()
}

func (s *Controller) checkCloud(ctx context.Context, d *draft) error {
	disks := s.newCloud()
	for _, c := range d.claims {
		if !isBound(c) || !d.plan.Goal.changesClass(c) {
			continue
		}
		var warnings []string
		provider, change, err := disks.prepare(ctx, c, d.plan.Goal)
		if err == nil {
			change.ByOperator = d.plan.watches()
			warnings, err = provider.Check(ctx, change)
		}
		if err != nil {
			return fmt.Errorf("pvc/%s: %w", c.Name, err)
		}
		for _, warning := range warnings {
			d.warn("%s", warning)
		}
	}
	return nil
}
