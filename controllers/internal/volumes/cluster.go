package volumes

import (
	"context"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ballast-ops/ballast/controllers/internal/volumes/tidb"
	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
)

// operatorSigns find a release with another Lease name, or one that locks Endpoints, by its Deployment.
var operatorSigns = kube.Signs{
	Lease:      "tidb-controller-manager",
	Deployment: "app.kubernetes.io/name=tidb-operator,app.kubernetes.io/component=controller-manager",
}

func (s *System) readCluster(ctx context.Context, ref state.Ref) (*tidb.Cluster, error) {
	object, err := s.env.Client.Dynamic.Resource(tidb.Resource).Namespace(ref.Namespace).Get(ctx, ref.Name, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	return tidb.Decode(object)
}

func (s *System) patchCluster(ctx context.Context, cluster *tidb.Cluster, patch []byte, options metav1.PatchOptions) error {
	_, err := s.env.Client.Dynamic.Resource(tidb.Resource).Namespace(cluster.Namespace).Patch(ctx, cluster.Name, types.JSONPatchType, patch, options)
	if err != nil {
		return fmt.Errorf("cannot edit tc/%s: %w", cluster.Name, err)
	}
	return nil
}

func pausedError(cluster *tidb.Cluster) error {
	return fmt.Errorf("tc/%s is paused, and its operator would not rebuild a StatefulSet: set spec.paused to false first", cluster.Name)
}

func (s *System) draftCluster(ctx context.Context, d *draft, follows bool) error {
	request := d.request
	cluster, err := s.readCluster(ctx, request.Target)
	if err != nil {
		return kube.ReadError(err, request.Target, "kubectl get tidbclusters")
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
	if err := s.readSet(ctx, d, cluster.StatefulSet(volume.Member), volume.Name); err != nil {
		return err
	}
	g := d.plan.Goal
	d.target = cluster
	d.plan.Tidb = &tidbPlan{Member: volume.Member, From: volume.Size, Follows: follows, Watch: s.env.Policy.StandsBack(state.SystemVolumes, presence)}
	d.plan.Recreate = !d.plan.watches() && g.changesTemplate(d.template)
	if err := s.draftOperator(ctx, d, cluster, presence); err != nil {
		return err
	}
	if patch := cluster.Patch(volume, g.Size, g.Class, g.AttributesClass); patch != nil && !follows {
		if err := s.patchCluster(ctx, cluster, patch, metav1.PatchOptions{DryRun: []string{metav1.DryRunAll}}); err != nil {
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

func (s *System) draftOperator(ctx context.Context, d *draft, cluster *tidb.Cluster, presence kube.Presence) error {
	switch {
	case !d.plan.watches():
		d.say("No TiDB operator is seen running, so ballast does its part.")
		return nil
	case cluster.Spec.EnablePVCReplace || s.operatorReplacesDisks(ctx):
		return fmt.Errorf("the operator would replace the disks of tc/%s instead of changing them: turn off spec.enablePVCReplace and its VolumeReplacing feature first", cluster.Name)
	case presence == kube.OperatorUnknown:
		d.warn("You may not look for the TiDB operator, so it is taken to be running. If it is not, add --manage volumes.")
	}
	return nil
}

func (s *System) operatorReplacesDisks(ctx context.Context) bool {
	deployments, err := s.env.Client.AppsV1().Deployments("").List(ctx, metav1.ListOptions{LabelSelector: operatorSigns.Deployment})
	if err != nil {
		return false
	}
	for _, deployment := range deployments.Items {
		for _, container := range deployment.Spec.Template.Spec.Containers {
			if strings.Contains(strings.Join(slices.Concat(container.Command, container.Args), " "), "VolumeReplacing=true") {
				return true
			}
		}
	}
	return false
}

// yieldToOperator leaves the rest to an operator that has started since the plan was made.
func (j *job) yieldToOperator(ctx context.Context) error {
	if j.plan.Tidb == nil || j.plan.watches() {
		return nil
	}
	presence, err := j.operator.Presence(ctx)
	if presence == kube.OperatorRunning {
		j.plan.Tidb.Watch, j.plan.Recreate = true, false
	}
	return err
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
		err = j.patchCluster(ctx, cluster, patch, metav1.PatchOptions{})
	}
	j.edited = err == nil
	return err
}
