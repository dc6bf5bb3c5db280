package operator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/util/retry"

	"github.com/ballast-ops/ballast/controllers/internal/redis/admin"
	"github.com/ballast-ops/ballast/controllers/internal/system"
	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/internal/yamlfile"
)

// Get reads a resource live. It returns nil if there is none, or no CRD.
func (o *Operator) Get(ctx context.Context, name state.Name) (*unstructured.Unstructured, error) {
	object, err := o.env.Client.Dynamic.Resource(servedAt).Namespace(name.Namespace).Get(ctx, name.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	return object, err
}

// ProposeApply plans the creation or the edit of a resource from a manifest.
func (o *Operator) ProposeApply(ctx context.Context, document system.Document) (*system.Proposal, error) {
	var asked redisResource
	if document.Kind != "Redis" {
		return nil, fmt.Errorf("%s has no kind %q, only Redis", APIVersion, document.Kind)
	}
	if err := yamlfile.Decode(document.Root, &asked); err != nil {
		return nil, err
	}
	if !o.env.Cache.Scope.Covers(document.Name.Namespace) {
		return nil, fmt.Errorf("it is in namespace %s, whose pods this command does not watch: pass -n %[1]s", document.Name.Namespace)
	}
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(&asked.Spec)
	if err != nil {
		return nil, err
	}
	live, err := o.Get(ctx, document.Name)
	if err != nil {
		return nil, err
	}
	merged := func(old, more map[string]string) map[string]string {
		if old == nil {
			return more
		}
		maps.Copy(old, more)
		return old
	}
	return o.proposeEdit(ctx, document.Name, live, func(object *unstructured.Unstructured) error {
		object.Object["spec"] = runtime.DeepCopyJSON(fields)
		object.SetLabels(merged(object.GetLabels(), asked.Labels))
		annotations := object.GetAnnotations()
		delete(annotations, passwordAnnotation)
		object.SetAnnotations(merged(annotations, asked.Annotations))
		return nil
	})
}

// ProposeSize plans a new number of shards.
func (o *Operator) ProposeSize(ctx context.Context, live *unstructured.Unstructured, shards int) (*system.Proposal, error) {
	if r, _ := decode(live); !r.isCluster() {
		return nil, fmt.Errorf("redis/%s is not in cluster mode, so it has no shards", r.Name)
	}
	return o.proposeEdit(ctx, kube.NameOf(live), live, func(object *unstructured.Unstructured) error {
		return unstructured.SetNestedField(object.Object, int64(shards), "spec", "size")
	})
}

// change is an edit of a resource. live is nil if the resource is new.
type change struct {
	name state.Name
	live *unstructured.Unstructured
	edit func(*unstructured.Unstructured) error
}

func (o *Operator) proposeEdit(ctx context.Context, name state.Name, live *unstructured.Unstructured, edit func(*unstructured.Unstructured) error) (*system.Proposal, error) {
	c := change{name, live, edit}
	// The server's trial run prunes and checks by whichever CRD is installed.
	edited, err := o.save(ctx, c, []string{metav1.DryRunAll})
	if apierrors.IsNotFound(err) && live == nil {
		return nil, fmt.Errorf("%w: the namespace must exist, and `ballast install` adds the Redis CRD", err)
	} else if err != nil {
		return nil, err
	}
	after, err := decode(edited)
	if err != nil {
		return nil, err
	}
	why, err := o.standsBack(ctx)
	if err != nil {
		return nil, err
	}
	objects, err := readOwned(ctx, o.env.Client, after)
	if err = cmp.Or(err, objects.checkEdit(after)); err != nil && (why == "" || isRefusal(err)) {
		return nil, err
	}
	claims, err := o.growingClaims(ctx, after, objects)
	if err = cmp.Or(err, o.checkGrowth(ctx, after, claims)); err != nil {
		return nil, err
	}
	plan := describe(live, after, objects)
	unchanged := live != nil && edited.GetGeneration() == live.GetGeneration() &&
		maps.Equal(edited.GetLabels(), live.GetLabels()) && maps.Equal(edited.GetAnnotations(), live.GetAnnotations())
	if unchanged && o.settled(ctx, name, why != "") {
		return system.Nothing(fmt.Sprintf("redis/%s is already as asked", name.Name)), nil
	}
	if why != "" {
		plan.Steps = []string{"Write the resource, and watch its status."}
		plan.Warnings = append(plan.Warnings, "ballast does not do the work itself: "+why+".")
	}
	if len(claims) > 0 {
		describeGrowth(&plan, claims, after.storageSize())
	}
	return &system.Proposal{Plan: plan, Do: func(ctx context.Context, report func(state.Progress)) (state.Outcome, error) {
		saved, err := o.save(ctx, c, nil)
		if err != nil {
			return state.Outcome{}, state.Refuse("cannot write redis/%s: %w", name.Name, err)
		}
		if why != "" {
			return o.watchOther(ctx, name, report)
		}
		o.env.Confirmed.Add(confirmedID(saved))
		outcome, err := o.drive(ctx, saved, report)
		if ctx.Err() == nil || errors.Is(context.Cause(ctx), state.ErrStoppedByUser) {
			o.env.Confirmed.Remove(confirmedID(saved))
		}
		if ctx.Err() != nil {
			err = fmt.Errorf("redis/%s is written but not finished: %w; run the same command again to go on", name.Name, context.Cause(ctx))
		}
		return outcome, err
	}}, nil
}

// save writes an edit. It allows for a newer status, but not for a spec other than the one planned from.
func (o *Operator) save(ctx context.Context, c change, dryRun []string) (saved *unstructured.Unstructured, err error) {
	resources := o.env.Client.Dynamic.Resource(servedAt).Namespace(c.name.Namespace)
	if c.live == nil {
		object := &unstructured.Unstructured{Object: map[string]any{"apiVersion": APIVersion, "kind": "Redis"}}
		object.SetName(c.name.Name)
		if err := c.edit(object); err != nil {
			return nil, err
		}
		return resources.Create(ctx, object, metav1.CreateOptions{DryRun: dryRun, FieldManager: kube.FieldManager})
	}
	err = retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		object, err := resources.Get(ctx, c.name.Name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		if confirmedID(object) != confirmedID(c.live) {
			return errEdited
		}
		if err = c.edit(object); err == nil {
			saved, err = resources.Update(ctx, object, metav1.UpdateOptions{DryRun: dryRun, FieldManager: kube.FieldManager})
		}
		return err
	})
	return saved, err
}

// describe plans an edit. live is nil if the resource is new, which its StatefulSets need not be.
func describe(live *unstructured.Unstructured, after *redisResource, objects *owned) state.Plan {
	plan := state.Plan{Title: "Update redis/" + after.Name, Target: state.Ref{Kind: state.KindRedis, Namespace: after.Namespace, Name: after.Name}}
	switch {
	case len(objects.sets) == 0:
		describeCreation(&plan, after)
	case live == nil:
		plan.Title = "Create redis/" + after.Name
		plan.Warnings = []string{"Its StatefulSets exist already, and are taken over. Their pods restart only if they differ from this spec."}
		describeEdit(&plan, after, objects, objects.mostPods(), true)
	default:
		before, _ := decode(live)
		describeEdit(&plan, after, objects, cmp.Or(before.Status.ClusterSize, before.size()), podsDiffer(before, after))
	}
	return plan
}

func addStep(plan *state.Plan, format string, args ...any) {
	plan.Steps = append(plan.Steps, fmt.Sprintf(format, args...))
}

func describeCreation(plan *state.Plan, r *redisResource) {
	plan.Title = fmt.Sprintf("Create redis/%s: one server of %s", r.Name, r.Spec.Global.Image)
	addStep(plan, "Create its Secrets, Services and StatefulSets (%s).", state.Some(r.workloads(), 2))
	if r.isCluster() {
		plan.Title = fmt.Sprintf("Create redis/%s: %d shards of %s, each with a replica", r.Name, r.size(), r.Spec.Global.Image)
		addStep(plan, "Join the %d pods into a cluster.", 2*r.size())
		admin.GuardLeap(plan, r.Name, 0, int(r.size()))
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
			admin.GuardLeap(plan, r.Name, int(sizeNow), int(r.size()))
			addStep(plan, "Add %d pods, join them as masters and replicas, and even out the slots.", 2*(r.size()-sizeNow))
		} else {
			plan.TypedName = r.Name
			addStep(plan, "Move masters into the pods that stay, drain the other shards, and remove %d pods. No claim is deleted.", 2*(sizeNow-r.size()))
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
		addStep(plan, "Grow every claim to %s, and then replace the StatefulSets with no pod restarting.", r.storageSize())
	}
	addStep(plan, "Go on until it matches its spec and every server answers.")
}
