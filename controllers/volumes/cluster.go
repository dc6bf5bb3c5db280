package volumes

import (
	"context"
	"errors"
	"fmt"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ballast-ops/ballast/controllers/volumes/tidb"
	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
)

func (s *Controller) readCluster(ctx context.Context, ref state.Ref) (*tidb.Cluster, error) {
	object, err := s.Client.Dynamic.Resource(tidb.Resource).Namespace(ref.Namespace).Get(ctx, ref.Name, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	return tidb.Decode(object)
}

// patchCluster reads the result back, since an older CRD drops a field that it does not know.
func (s *Controller) patchCluster(ctx context.Context, cluster *tidb.Cluster, volume tidb.Volume, g goal, options metav1.PatchOptions) error {
	patch := cluster.Patch(volume, g.Size, g.Class, g.AttributesClass)
	object, err := s.Client.Dynamic.Resource(tidb.Resource).Namespace(cluster.Namespace).Patch(ctx, cluster.Name, types.JSONPatchType, patch, options)
	if err != nil {
		return fmt.Errorf("cannot edit tc/%s: %w", cluster.Name, err)
	}
	if cluster, err = tidb.Decode(object); err != nil {
		return err
	}
	switch volume, err = cluster.Choose(volume.Member, volume.Name); {
	case err != nil:
		return err
	case g.AttributesClass != "" && volume.AttributesClass != g.AttributesClass:
		return fmt.Errorf("tc/%s drops volumeAttributesClassName, so its CRD is older than TiDB Operator v1.6.5: upgrade the CRD and the operator, or resize each pvc/NAME", cluster.Name)
	case cluster.Patch(volume, g.Size, g.Class, g.AttributesClass) != nil:
		return fmt.Errorf("tc/%s does not keep %s for volume %s: look at its CRD and its admission webhooks", cluster.Name, g, volume.Name)
	}
	return nil
}

func pausedError(cluster *tidb.Cluster) error {
	return fmt.Errorf("tc/%s is paused, and its operator would not rebuild a StatefulSet: set spec.paused to false first", cluster.Name)
}

func (s *Controller) draftCluster(ctx context.Context, d *draft, follows bool) error {
	request := d.request
	cluster, err := s.readCluster(ctx, request.Target)
	if err != nil {
		return kube.ReadError(err, request.Target, state.Kubectl("get tidbclusters"))
	}
	volume, err := cluster.Choose(request.Member, request.Volume)
	switch {
	case err != nil:
		return err
	case cluster.Spec.Paused:
		return pausedError(cluster)
	case volume.Invalid != nil && (request.Size.IsZero() || request.Size.Relative()):
		return volume.Invalid
	}
	presence, err := s.operator.Presence(ctx)
	if err != nil {
		return fmt.Errorf("cannot tell whether the TiDB operator is running: %w", err)
	}
	set := cluster.StatefulSet(volume.Member)
	if err := s.readSet(ctx, d, set, volume.Name); errors.Is(err, errSetMissing) {
		return fmt.Errorf("sts/%s of %s not found: `ballast check` says if its pods have lost it. ballast does not resize an Advanced StatefulSet; edit the TidbCluster for that", set, request.Target)
	} else if err != nil {
		return err
	}
	g := d.plan.Goal
	d.target = cluster
	d.plan.Tidb = &tidbPlan{Member: volume.Member, From: volume.Size, Follows: follows, Watch: s.Policy.DefersToOperator(state.SystemVolumes, presence)}
	if !d.plan.watches() {
		d.draftTemplate(gitOpsOf(cluster))
	}
	if err := s.draftOperator(ctx, d, cluster, presence); err != nil {
		return err
	}
	if patch := cluster.Patch(volume, g.Size, g.Class, g.AttributesClass); patch != nil && !follows {
		if err := s.patchCluster(ctx, cluster, volume, g, metav1.PatchOptions{DryRun: []string{metav1.DryRunAll}}); err != nil {
			return err
		}
		d.editsTarget = true
		d.say("Set volume %s in tc/%s to %s.", volume.Name, cluster.Name, g)
		if followers := cluster.Followers(volume, g.Class == ""); len(followers) > 0 && g.Class+g.AttributesClass != "" {
			d.warn("These volumes name no class of their own, so the TidbCluster then asks for this one for them too: %s.", strings.Join(followers, ", "))
		}
	}
	if volume.Name == "tikv" && cluster.CapsTiKV() && !g.Size.IsZero() {
		d.warn("spec.tikv.limits.storage caps what TiKV uses, and a larger disk does not raise it. Editing it restarts every TiKV pod.")
	}
	if request.EvictLeaders {
		return s.draftEviction(ctx, d, cluster)
	}
	return nil
}

// editCluster puts the goal in the TidbCluster before any claim changes, so that an operator
// which returns agrees with it.
func (j *job) editCluster(ctx context.Context) error {
	p := j.plan.Tidb
	if p == nil || j.edited {
		return nil
	}
	cluster, err := j.readCluster(ctx, j.target)
	if err != nil {
		return fmt.Errorf("cannot read %s: %w", j.target, err)
	}
	volume, err := cluster.Choose(p.Member, j.plan.Volume)
	if err != nil {
		return err
	}
	g := j.plan.Goal
	patch := cluster.Patch(volume, g.Size, g.Class, g.AttributesClass)
	resized := !g.Size.IsZero() && volume.Size.Cmp(p.From) != 0 && volume.Size.Cmp(g.Size) != 0
	switch {
	case cluster.UID != j.run.Journal().TargetUID || resized || p.Follows && patch != nil:
		return fmt.Errorf("%s has changed since the plan was made; run the command again for a new plan", j.target)
	case cluster.Spec.Paused:
		return pausedError(cluster)
	case patch != nil:
		err = j.patchCluster(ctx, cluster, volume, g, metav1.PatchOptions{})
	}
	j.edited = err == nil
	return err
}
