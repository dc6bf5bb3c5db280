package operator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"strconv"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/util/retry"

	"github.com/ballast-ops/ballast/controllers/runner"
	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/manifest"
	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/internal/worker"
	"github.com/ballast-ops/ballast/internal/yamlfile"
)

// Get reads a resource live. It returns nil if there is none, or no CRD.
func (o *Operator) Get(ctx context.Context, name state.Name) (*unstructured.Unstructured, error) {
	object, err := o.Client.Dynamic.Resource(servedAt).Namespace(name.Namespace).Get(ctx, name.Name, metav1.GetOptions{})
	return object, kube.IgnoreNotFound(err)
}

// ProposeApply plans the creation or the edit of a resource from a manifest.
func (o *Operator) ProposeApply(ctx context.Context, document manifest.Document) (*runner.Proposal, error) {
	var asked redisResource
	if document.Kind != "Redis" {
		return nil, fmt.Errorf("%s has no kind %q, only Redis", APIVersion, document.Kind)
	}
	if err := yamlfile.Decode(document.Root, &asked); err != nil {
		return nil, err
	}
	if !o.Cache.Scope.Covers(document.Name.Namespace) {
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

	return o.proposeEdit(ctx, document.Name, live, func(object *unstructured.Unstructured) error {
		object.Object["spec"] = runtime.DeepCopyJSON(fields)
		object.SetLabels(labels.Merge(object.GetLabels(), asked.Labels))
		annotations := object.GetAnnotations()
		delete(annotations, passwordAnnotation)
		object.SetAnnotations(labels.Merge(annotations, asked.Annotations))
		return nil
	})
}

// ProposeSize plans a new number of shards.
func (o *Operator) ProposeSize(ctx context.Context, live *unstructured.Unstructured, shards int, risks state.MoveRisks) (*runner.Proposal, error) {
	if r, _ := decode(live); !r.isCluster() {
		return nil, fmt.Errorf("redis/%s is not in cluster mode, so it has no shards", r.Name)
	}
	if risks.AcceptFewerCopies {
		return nil, fmt.Errorf("redis/%s gives each shard its replica before any slot moves: leave --accept-fewer-copies out", live.GetName())
	}
	return o.proposeEdit(ctx, kube.NameOf(live), live, func(object *unstructured.Unstructured) error {
		annotations := object.GetAnnotations()
		delete(annotations, evictionAnnotation)
		if risks.AcceptEviction {
			annotations = labels.Merge(annotations, labels.Set{evictionAnnotation: strconv.Itoa(shards)})
		}
		object.SetAnnotations(annotations)
		return unstructured.SetNestedField(object.Object, int64(shards), "spec", "size")
	})
}

// change is an edit of a resource. live is nil if the resource is new.
type change struct {
	name state.Name
	live *unstructured.Unstructured
	edit func(*unstructured.Unstructured) error
}

func (o *Operator) proposeEdit(ctx context.Context, name state.Name, live *unstructured.Unstructured, edit func(*unstructured.Unstructured) error) (*runner.Proposal, error) {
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
	why, err := o.defersToOperator(ctx)
	if err != nil {
		return nil, err
	}
	objects, err := readOwned(ctx, o.Client, after)
	if err = cmp.Or(err, objects.checkEdit(after)); err != nil && (why == "" || worker.IsTerminal(err)) {
		return nil, err
	}
	claims, err := o.growingClaims(ctx, after, objects)
	if err = cmp.Or(err, o.checkGrowth(ctx, after, claims)); err != nil {
		return nil, err
	}
	var before *redisResource
	if live != nil {
		before, _ = decode(live)
	}
	plan := describe(before, after, objects)
	unchanged := live != nil && edited.GetGeneration() == live.GetGeneration() &&
		maps.Equal(edited.GetLabels(), live.GetLabels()) && maps.Equal(edited.GetAnnotations(), live.GetAnnotations())
	if unchanged && o.settled(ctx, name, why != "") {
		return runner.Nothing(fmt.Sprintf("redis/%s is already as asked", name.Name)), nil
	}
	if why != "" {
		plan.Steps = []string{"Write the resource, and watch its status."}
		plan.Warnings = append(plan.Warnings, "ballast does not do the work itself: "+why+".")
	} else if err := cmp.Or(o.checkShrink(ctx, &plan, after, objects), o.describeHandEdits(ctx, &plan, before, after, objects)); err != nil {
		return nil, err
	}
	if len(claims) > 0 {
		describeGrowth(&plan, claims, after.storageSize())
	}
	return &runner.Proposal{Plan: plan, Task: runner.TaskFunc(func(ctx context.Context, run *runner.Run) (state.Outcome, error) {
		saved, err := o.save(ctx, c, nil)
		if err != nil {
			return state.Outcome{}, state.Refuse("cannot write redis/%s: %w", name.Name, err)
		}
		if why != "" {
			return o.watchOther(ctx, name, run)
		}
		o.Confirmed.Add(confirmedID(saved))
		outcome, err := o.drive(ctx, saved, run.Progress)
		if ctx.Err() == nil || errors.Is(context.Cause(ctx), state.ErrStoppedByUser) {
			o.Confirmed.Remove(confirmedID(saved))
		}
		if ctx.Err() != nil {
			err = fmt.Errorf("redis/%s is written but not finished: %w; run the same command again to go on", name.Name, context.Cause(ctx))
		}
		o.Runner.RecordEdit(ctx, state.Ref{Kind: state.KindRedis, Namespace: name.Namespace, Name: name.Name}, plan.Title, outcome, err)
		return outcome, err
	})}, nil
}

// save writes an edit. It allows for a newer status, but not for a spec other than the one planned from.
func (o *Operator) save(ctx context.Context, c change, dryRun []string) (saved *unstructured.Unstructured, err error) {
	resources := o.Client.Dynamic.Resource(servedAt).Namespace(c.name.Namespace)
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
