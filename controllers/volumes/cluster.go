package volumes

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ballast-ops/ballast/controllers/runner"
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
		return fmt.Errorf("sts/%s of %s not found: %s says if its pods have lost it. ballast does not resize an Advanced StatefulSet; edit the TidbCluster for that", set, request.Target, state.Ballast("check").In(request.Target.Namespace).Hint())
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

// editCluster puts the goal in the TidbCluster before any PVC changes, so that an operator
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

// operatorTimeout is well past the operator's minute between two changes of a PVC.
const operatorTimeout = 10 * time.Minute

const leftByScaleIn = "left by a scale-in, and the TiDB operator changes only the PVCs of its pods"

// operatorSigns find a release with another Lease name, or one that locks Endpoints, by its Deployment.
var operatorSigns = kube.Signs{
	Lease:      "tidb-controller-manager",
	Deployment: "app.kubernetes.io/name=tidb-operator,app.kubernetes.io/component=controller-manager",
}

func (s *Controller) draftOperator(ctx context.Context, d *draft, cluster *tidb.Cluster, presence kube.Presence) error {
	if !d.plan.watches() {
		d.say("No TiDB operator is seen running, so ballast does its part.")
		return nil
	}
	if err := s.checkOperator(ctx, cluster, d.plan.Goal, d.claims); err != nil {
		return err
	}
	if presence == kube.OperatorUnknown {
		d.warn("You may not look for the TiDB operator, so it is taken to be running. If it is not, add --manage volumes.")
	}
	for _, c := range d.claims {
		if !wantsPod(d.set.StatefulSet, c.Name) {
			d.plan.Skip = append(d.plan.Skip, c.Name)
		}
	}
	if len(d.plan.Skip) > 0 {
		d.remains = append(d.remains, fmt.Sprintf("Not changed: %s, %s.", state.JoinMax(d.plan.Skip, 5), leftByScaleIn))
	}
	d.claims = slices.DeleteFunc(d.claims, func(c *claim) bool { return !d.plan.covers(c.Name) })
	return nil
}

// checkOperator refuses a change that the operator would not make, or would make by replacing disks.
func (s *Controller) checkOperator(ctx context.Context, cluster *tidb.Cluster, g goal, claims []*claim) error {
	arguments, err := s.operatorArguments(ctx)
	switch {
	case err != nil:
		return err
	case cluster.Spec.EnablePVCReplace || strings.Contains(arguments, "VolumeReplacing=true"):
		return fmt.Errorf("the operator would replace the disks of tc/%s instead of changing them: turn off spec.enablePVCReplace and its VolumeReplacing feature first", cluster.Name)
	case slices.ContainsFunc(claims, g.changesClass) && (!strings.Contains(arguments, "VolumeModifying=true") || strings.Contains(arguments, "cluster-permission-pv=false")):
		return fmt.Errorf("the operator would record class %s for tc/%s and change no disk: it is not seen to have the feature VolumeModifying=true and access to PersistentVolumes; turn those on, or use --attributes-class", g.Class, cluster.Name)
	}
	return nil
}

// operatorArguments is empty where the operator's Deployment may not be read.
func (s *Controller) operatorArguments(ctx context.Context) (string, error) {
	deployments, err := s.Client.AppsV1().Deployments("").List(ctx, metav1.ListOptions{LabelSelector: operatorSigns.Deployment})
	if apierrors.IsForbidden(err) {
		return "", nil
	} else if err != nil {
		return "", fmt.Errorf("cannot read the TiDB operator's features: %w", err)
	}
	var words []string
	for _, deployment := range deployments.Items {
		for _, container := range deployment.Spec.Template.Spec.Containers {
			words = slices.Concat(words, container.Command, container.Args)
		}
	}
	return strings.Join(words, " "), nil
}

// yieldToOperator leaves the rest to an operator that has started since the plan was made.
func (j *job) yieldToOperator(ctx context.Context) error {
	if j.plan.Tidb == nil {
		return nil
	}
	if !j.plan.watches() {
		presence, err := j.operator.Presence(ctx)
		if presence != kube.OperatorRunning {
			return err
		}
		j.plan.Tidb.Watch, j.plan.Recreate = true, false
	}
	claims, err := j.listClaims(ctx)
	if err != nil || !slices.ContainsFunc(claims, j.plan.Goal.changesClass) {
		return err
	}
	cluster, err := j.readCluster(ctx, j.target)
	if err != nil {
		return fmt.Errorf("cannot read %s: %w", j.target, err)
	}
	return j.checkOperator(ctx, cluster, j.plan.Goal, claims)
}

// awaitOperator gives the status of a PVC that the operator has yet to change.
func (j *job) awaitOperator(ctx context.Context, c *claim) (claimStatus, error) {
	// The operator re-creates the set, so it may be absent for a moment.
	set, err := j.Client.AppsV1().StatefulSets(c.Namespace).Get(ctx, j.plan.Set, metav1.GetOptions{})
	if err != nil && !apierrors.IsNotFound(err) {
		return claimStatus{}, fmt.Errorf("cannot read sts/%s: %w", j.plan.Set, err)
	}
	j.scaledIn[c.Name] = err == nil && !wantsPod(set, c.Name)
	if j.scaledIn[c.Name] {
		return claimStatus{reason: leftByScaleIn, deferred: true}, nil
	}
	cluster, err := j.readCluster(ctx, j.target)
	if err != nil {
		return claimStatus{}, fmt.Errorf("cannot read %s: %w", j.target, err)
	}
	return operatorStatus(cluster, j.plan.Tidb.Member, c.Name, time.Since(j.movedAt))
}

func operatorStatus(cluster *tidb.Cluster, member, claimName string, waited time.Duration) (claimStatus, error) {
	reason := "waiting for the TiDB operator"
	if phase := cluster.PhaseOf(member); phase != "" && phase != "Normal" {
		reason += fmt.Sprintf(", which changes no volume while %s is in phase %s", member, phase)
	}
	switch {
	case cluster.Spec.Paused:
		return claimStatus{}, runner.Unfinished(pausedError(cluster))
	case waited > operatorTimeout:
		return claimStatus{}, runner.Unfinished(fmt.Errorf("pvc/%s has not changed after %s of %s; the operator's log says why", claimName, state.FormatDuration(operatorTimeout), reason))
	}
	return claimStatus{reason: reason}, nil
}
