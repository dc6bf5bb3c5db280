package operator

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"

	"github.com/ballast-ops/ballast/controllers/driver/redis/pool"
	"github.com/ballast-ops/ballast/controllers/redis/admin"
	"github.com/ballast-ops/ballast/controllers/redis/mover"
	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
)

// describe plans an edit. before is nil if the resource is new, which its StatefulSets need not be.
func describe(before, after *redisResource, objects *owned) state.Plan {
	plan := state.Plan{Title: "Update redis/" + after.Name, Target: state.Ref{Kind: state.KindRedis, Namespace: after.Namespace, Name: after.Name}}
	switch {
	case len(objects.sets) == 0:
		describeCreation(&plan, after)
	case before == nil:
		plan.Title = "Create redis/" + after.Name
		plan.Warnings = []string{"Its StatefulSets exist already, and are taken over. Their pods restart only if they differ from this spec."}
		describeEdit(&plan, after, objects, objects.mostPods(), true)
	default:
		describeEdit(&plan, after, objects, cmp.Or(before.Status.ClusterSize, before.size()), podsDiffer(before, after) || slices.ContainsFunc(after.roles(), func(role string) bool { return objects.differsFromSpec(after, role) }))
	}
	describeSafety(&plan, before, after, objects)
	return plan
}

func addStep(plan *state.Plan, format string, args ...any) {
	plan.Steps = append(plan.Steps, fmt.Sprintf(format, args...))
}

func describeCreation(plan *state.Plan, r *redisResource) {
	plan.Title = fmt.Sprintf("Create redis/%s: one server of %s", r.Name, r.Spec.Global.Image)
	addStep(plan, "Create its Secrets, Services and StatefulSets (%s).", state.JoinMax(r.workloads(), 2))
	if r.isCluster() {
		plan.Title = fmt.Sprintf("Create redis/%s: %d shards of %s, each with a replica", r.Name, r.size(), r.Spec.Global.Image)
		addStep(plan, "Join the %d pods into a cluster, and add a PodDisruptionBudget.", 2*r.size())
		admin.ConfirmLargeGrowth(plan, r.Name, 0, int(r.size()))
	}
	if r.Spec.Storage == nil {
		plan.Warnings = append(plan.Warnings, "It has no spec.storage: a pod that is deleted or evicted comes back empty.")
	}
}

func podsDiffer(before, after *redisResource) bool {
	return slices.ContainsFunc(after.roles(), func(role string) bool {
		return string(before.config(role, "")) != string(after.config(role, "")) ||
			!equality.Semantic.DeepEqual(before.statefulSet(role, 1, false, "").Spec.Template, after.statefulSet(role, 1, false, "").Spec.Template)
	})
}

func describeEdit(plan *state.Plan, r *redisResource, objects *owned, sizeNow int32, newPods bool) {
	if r.isCluster() && sizeNow != r.size() {
		plan.Title = fmt.Sprintf("Scale redis/%s from %d to %d shards", r.Name, sizeNow, r.size())
		if r.size() > sizeNow {
			admin.ConfirmLargeGrowth(plan, r.Name, int(sizeNow), int(r.size()))
			addStep(plan, "Add %d pods, join them as masters and replicas, and even out the slots.", 2*(r.size()-sizeNow))
		} else {
			plan.TypedName = r.Name
			addStep(plan, "Move masters into the pods that stay, drain the other shards, and remove %d pods. No PVC is deleted.", 2*(sizeNow-r.size()))
		}
	}
	newPassword := objects.current() != objects.wanted
	if restarts := newPods || newPassword; restarts && r.isCluster() {
		addStep(plan, "Restart the replicas one at a time, hand each master over to its replica, and restart the old masters.")
	} else if restarts {
		plan.TypedName = r.Name
		addStep(plan, "Restart the server, which is down meanwhile.")
		if r.Spec.Storage == nil {
			plan.Warnings = append(plan.Warnings, "It has no spec.storage, so it comes back empty.")
		}
	}
	if newPassword {
		plan.Warnings = append(plan.Warnings, "The password changes. Each pod accepts the old one too, until it restarts.")
	}
	if len(objects.tooSmall(r)) > 0 {
		addStep(plan, "Grow every PVC to %s, and then replace the StatefulSets with no pod restarting.", r.storageSize())
	}
	addStep(plan, "Go on until it matches its spec and every server answers.")
}

// describeSafety says what the resource will do without.
func describeSafety(plan *state.Plan, before, r *redisResource, objects *owned) {
	if objects.wanted == "" {
		plan.Warnings = append(plan.Warnings, "It will have no password: any pod that can reach it can read and write.")
		if objects.current() != "" {
			plan.TypedName = r.Name
		}
	}
	if slices.ContainsFunc(r.roles(), func(role string) bool { return !r.persists(role) }) {
		plan.Warnings = append(plan.Warnings, "It will have no persistence: a server that restarts comes back empty, and a master then empties its replica.")
	} else if slices.ContainsFunc(r.roles(), func(role string) bool { return !r.usesAOF(r.config(role, "")) }) {
		plan.Warnings = append(plan.Warnings, "It will have no AOF: a server that crashes loses the writes since its last snapshot.")
	}
	if before == nil {
		return
	}
	for _, role := range r.roles() {
		if before.persists(role) && !r.persists(role) {
			plan.TypedName = r.Name
		}
		if step := "Turn the AOF on in the running servers, and wait until each has written it."; !before.usesAOF(before.config(role, "")) && r.usesAOF(r.config(role, "")) && !slices.Contains(plan.Steps, step) {
			plan.Steps = slices.Insert(plan.Steps, 0, step)
		}
	}
}

// describeHandEdits lists what is lost when an edit writes the pod templates anew.
func (o *Operator) describeHandEdits(ctx context.Context, plan *state.Plan, before, r *redisResource, objects *owned) error {
	rewrites := before == nil || podsDiffer(before, r) || objects.current() != objects.wanted || len(objects.tooSmall(r)) > 0 || objects.mostPods() < r.size()

	for _, role := range r.roles() {
		if !rewrites && !objects.differsFromSpec(r, role) {
			continue
		}
		dropped, err := o.droppedEdits(ctx, r, objects, role)
		if err != nil {
			return fmt.Errorf("cannot tell which edits of sts/%s would be dropped: %w", r.workload(role), err)
		}
		if len(dropped) > 0 {
			plan.Warnings = append(plan.Warnings, fmt.Sprintf("Hand edits to the pod template of sts/%s are dropped, and its pods restart without them: %s.", r.workload(role), state.JoinMax(dropped, 12)))
		}
	}
	return nil
}

// checkShrink refuses a smaller size whose shards could not hold the keys.
func (o *Operator) checkShrink(ctx context.Context, plan *state.Plan, r *redisResource, objects *owned) error {
	if !r.isCluster() || objects.mostPods() <= r.size() {
		return nil
	}
	// A pool of its own, since a reconciler of this process may be using the resource's.
	nodes := pool.New(o.Finder.Config(r.Namespace, r.workloads()...))
	defer nodes.Close()
	cluster, err := nodes.Survey(ctx)
	if err != nil {
		return err
	}
	shape := admin.Shape{Shards: int(r.size()), Replicas: 1, Leaving: observed{redisResource: r}.leaving}
	// The reconciler waits for replicas by itself.
	rules := mover.Rules{MoveRisks: state.MoveRisks{AcceptFewerCopies: true, AcceptEviction: r.risks().AcceptEviction}}
	if _, err := rules.Validate(ctx, nodes, cluster, admin.MovesTo(cluster, admin.Survivors(cluster, shape))); err != nil {
		return fmt.Errorf("cannot shrink redis/%s to %d shards: %w", r.Name, r.size(), err)
	}
	if rules.AcceptEviction {
		plan.Warnings = append(plan.Warnings, "--accept-eviction: a shard that is full drops keys, old or moved.")
	}
	return nil
}

// droppedEdits names the fields of a pod template that others have set, and that the spec's template would remove or change.
func (o *Operator) droppedEdits(ctx context.Context, r *redisResource, objects *owned, role string) ([]string, error) {
	live := objects.sets[role]
	if live == nil || live.Annotations[appliedAnnotation] == "" { // All of another operator's template is replaced.
		return nil, nil
	}
	before := othersFields(live)
	if before.Empty() {
		return nil, nil
	}
	next := live.DeepCopy()
	next.Spec.Template = r.statefulSet(role, 1, objects.wanted != "", live.Spec.Template.Annotations[revisionAnnotation]).Spec.Template
	for key, value := range live.Spec.Template.Annotations {
		if key == restartAnnotation || !slices.Contains(objects.tooSmall(r), live) {
			next.Spec.Template.Annotations[key] = value
		}
	}
	// The API server fills in the defaults, and takes from others only the fields that then differ.
	next.ResourceVersion = ""
	tried, err := o.Client.AppsV1().StatefulSets(live.Namespace).Update(ctx, next, metav1.UpdateOptions{FieldManager: kube.FieldManager, DryRun: []string{metav1.DryRunAll}})
	if err != nil {
		return nil, err
	}
	var paths []string
	for path := range before.Difference(othersFields(tried)).All() {
		if field, inTemplate := strings.CutPrefix(path.String(), ".spec.template."); inTemplate {
			paths = append(paths, field)
		}
	}
	slices.Sort(paths)
	var dropped []string
	for _, path := range paths {
		within := func(parent string) bool {
			return strings.HasPrefix(path, parent+".") || strings.HasPrefix(path, parent+"[")
		}
		if !slices.ContainsFunc(dropped, within) {
			dropped = append(dropped, path)
		}
	}
	return dropped, nil
}

func othersFields(set *appsv1.StatefulSet) *fieldpath.Set {
	all := fieldpath.NewSet()
	for _, entry := range set.ManagedFields {
		fields := fieldpath.NewSet()
		if entry.Manager != kube.FieldManager && entry.Subresource == "" && entry.FieldsV1 != nil && fields.FromJSON(bytes.NewReader(entry.FieldsV1.GetRawBytes())) == nil {
			all = all.Union(fields)
		}
	}
	return all
}
