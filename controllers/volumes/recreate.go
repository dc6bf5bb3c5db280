package volumes

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/utils/ptr"

	"github.com/ballast-ops/ballast/controllers/runner"
	"github.com/ballast-ops/ballast/controllers/workload"
	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/internal/worker"
)

// recreation replaces a StatefulSet. It goes by what it observes: the old one is saved and
// deleted, a missing one is created, and the new one is left alone.
type recreation struct {
	client *kube.Client
	set    state.Name
	volume string
	goal   goal
	// uid is the only StatefulSet that may be deleted.
	uid types.UID
	// forced deletes it even if something else manages it.
	forced bool
	// checksum is that of the only saved copy that may be used; empty until the delete is under way.
	checksum string
	// beforeDelete stores the checksum, and must succeed first.
	beforeDelete func(ctx context.Context, checksum string) error

	// exists is true when the last step saw the StatefulSet there and left it so; replaced,
	// when that was the new one.
	exists, replaced bool
	// leftTo is set when the last step left the old one to what has come to manage it.
	leftTo *manager
	// note is something that the result must say.
	note string
}

func recreationPermissions(set manifest) []kube.Permission {
	permissions := []kube.Permission{
		{Verb: "delete", Group: "apps", Resource: "statefulsets"}, {Verb: "create", Group: "apps", Resource: "statefulsets"},
		{Verb: "get", Group: "apps", Resource: "controllerrevisions"},
		{Verb: "create", Resource: "secrets"}, {Verb: "get", Resource: "secrets"}, {Verb: "delete", Resource: "secrets"},
	}
	if isApplied(set) {
		permissions = append(permissions, kube.Permission{Verb: "patch", Group: "apps", Resource: "statefulsets"})
	}
	return permissions
}

// isApplied reports whether a tool keeps the set by server-side apply, and so needs its fields back.
func isApplied(set manifest) bool {
	return slices.ContainsFunc(set.ManagedFields, func(entry metav1.ManagedFieldsEntry) bool {
		return entry.Operation == metav1.ManagedFieldsOperationApply
	})
}

func (r *recreation) sets() dynamic.ResourceInterface {
	return r.client.Dynamic.Resource(kube.ResourceOf(state.KindStatefulSet)).Namespace(r.set.Namespace)
}

func (r *recreation) read(ctx context.Context) (manifest, error) {
	return decoded(r.sets().Get(ctx, r.set.Name, metav1.GetOptions{}))
}

func decoded(whole *unstructured.Unstructured, err error) (manifest, error) {
	if err != nil {
		return manifest{}, err
	}
	return manifestOf(whole)
}

func (r *recreation) step(ctx context.Context) error {
	r.exists = false
	live, err := r.read(ctx)
	switch {
	case apierrors.IsNotFound(err) && r.checksum == "":
		return fmt.Errorf("sts/%s is not found: something else has deleted it, so it stays deleted", r.set.Name)
	case apierrors.IsNotFound(err):
		return cmp.Or(r.create(ctx), worker.Waiting("creating it again"))
	case err != nil:
		return err
	case live.DeletionTimestamp != nil:
		return worker.Waiting("waiting for the garbage collector to release its pods and PVCs")
	}
	r.exists = true
	template := templateOf(live.StatefulSet, r.volume)
	switch {
	case template == nil:
		return fmt.Errorf("sts/%s no longer has the claim template %s", r.set.Name, r.volume)
	case !r.goal.changesTemplate(template):
		r.replaced = true
		return r.finish(ctx, live)
	case live.UID != r.uid:
		return fmt.Errorf("something else has created sts/%s again with the old template: change the size in its source, then run the command again", r.set.Name)
	case !r.forced && managerOf(live.StatefulSet) != nil:
		r.leftTo = managerOf(live.StatefulSet)
		return nil
	}
	switch why, err := r.pendingRollout(ctx, live.StatefulSet); {
	case why.endless:
		return fmt.Errorf("sts/%s keeps its old template: %s, then run the command again", r.set.Name, why.reason)
	case why.reason != "" || err != nil:
		return cmp.Or(err, worker.Waiting("%s", why.reason))
	}
	rehearsed, err := r.rehearse(ctx, live)
	if err != nil {
		return err
	}
	return cmp.Or(r.delete(ctx, live, rehearsed), worker.Waiting("deleting it, but not its pods or PVCs"))
}

// rehearse finds out, while the StatefulSet still exists, whether it could be created again with its pods left alone.
func (r *recreation) rehearse(ctx context.Context, live manifest) (rehearsed *workload.Recreation, err error) {
	next, err := live.successor(r.volume, r.goal)
	if err != nil {
		return nil, err
	}
	if err = r.verify(ctx, live); err == nil {
		rehearsed, err = workload.RehearseRecreation(ctx, r.client, live.StatefulSet, next)
	}
	if err == nil {
		err = r.checkAdmitted(ctx, live, next)
	}
	if err != nil {
		return nil, fmt.Errorf("sts/%s could not be re-created, so it is left alone: %w; fix that, or resize its PVCs one by one with pvc/NAME", r.set.Name, err)
	}
	return rehearsed, nil
}

// checkAdmitted looks at what admission would make of the new StatefulSet. The server shows that
// only for a free name, so a policy that goes by the name is not seen.
func (r *recreation) checkAdmitted(ctx context.Context, live manifest, next *unstructured.Unstructured) error {
	trial := next.DeepCopy()
	trial.SetName("")
	trial.SetGenerateName(r.set.Name + "-")
	admitted, err := r.dryCreate(ctx, trial)
	if kube.IsTransient(err) || ctx.Err() != nil {
		return err
	} else if err != nil {
		return nil // the real name has passed, so only the borrowed one is refused
	}
	return live.survives(admitted)
}

// dryCreate gives a StatefulSet as the server would store it.
func (r *recreation) dryCreate(ctx context.Context, set *unstructured.Unstructured) (manifest, error) {
	return decoded(r.sets().Create(ctx, set, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}}))
}

func (r *recreation) verify(ctx context.Context, m manifest) error {
	revision, err := r.client.AppsV1().ControllerRevisions(r.set.Namespace).Get(ctx, m.Status.UpdateRevision, metav1.GetOptions{})
	if err != nil {
		return err
	}
	return m.matches(revision)
}

func (r *recreation) delete(ctx context.Context, live manifest, rehearsed *workload.Recreation) error {
	if err := r.save(ctx, live); err != nil {
		return fmt.Errorf("cannot save sts/%s, so it is left alone: %w", r.set.Name, err)
	}
	if err := r.beforeDelete(ctx, live.checksum()); err != nil {
		return err
	}
	r.checksum = live.checksum()
	err := rehearsed.Delete(ctx)
	r.exists = apierrors.IsForbidden(err) || apierrors.IsInvalid(err) || apierrors.IsBadRequest(err)
	if err != nil && !apierrors.IsConflict(err) {
		return fmt.Errorf("cannot delete sts/%s to re-create it: %w", r.set.Name, err)
	}
	return nil
}

func (r *recreation) create(ctx context.Context) error {
	saved, err := r.load(ctx)
	if err == nil && saved.checksum() != r.checksum {
		err = fmt.Errorf("secret/%s was changed after it was saved", r.secretName())
	}
	if err == nil {
		err = r.verify(ctx, saved)
	}
	var next *unstructured.Unstructured
	if err == nil {
		next, err = saved.successor(r.volume, r.goal)
	}
	if err == nil {
		_, err = r.sets().Create(ctx, next, metav1.CreateOptions{})
	}
	if err != nil && !apierrors.IsAlreadyExists(err) {
		return fmt.Errorf("cannot create sts/%s again: %w; its pods and PVCs are untouched: fix that, or apply its own manifest with the new size", r.set.Name, err)
	}
	return nil
}

func (r *recreation) finish(ctx context.Context, live manifest) error {
	saved, err := r.load(ctx)
	switch {
	case errors.Is(err, errNoCopy), errors.Is(err, errForeignCopy):
		return nil // an earlier entry has finished, or there is nothing to hand back
	case err != nil:
		return runner.Unfinished(fmt.Errorf("sts/%s is back, but its saved copy cannot be read: %w", r.set.Name, err))
	case live.Status.ObservedGeneration == 0:
		return worker.Waiting("waiting for it to adopt its pods")
	}
	if err := r.restoreManagers(ctx, saved, live); apierrors.IsForbidden(err) && !isApplied(saved) {
		r.note = "its field managers were not restored, since you may not patch it"
	} else if err != nil {
		return runner.Unfinished(fmt.Errorf("sts/%s is back, but its field managers are not, so the next server-side apply would conflict: %w", r.set.Name, err))
	}
	if err := r.discard(ctx); err != nil {
		return runner.Unfinished(err)
	}
	return nil
}

// restoreManagers hands each field back to the tool that owned it. A create makes every field
// ballast's, and the next server-side apply by Helm or Flux would conflict.
func (r *recreation) restoreManagers(ctx context.Context, saved, live manifest) error {
	createdHere := slices.ContainsFunc(live.ManagedFields, func(entry metav1.ManagedFieldsEntry) bool { return entry.Manager == kube.FieldManager })
	if !createdHere || live.Generation != 1 || len(saved.ManagedFields) == 0 {
		return nil
	}
	metadata := map[string]any{"uid": live.UID, "managedFields": saved.ManagedFields}
	body, _ := json.Marshal(map[string]any{"metadata": metadata}) // API types always encode
	_, err := r.sets().Patch(ctx, r.set.Name, types.MergePatchType, body, metav1.PatchOptions{})
	return err
}

// pendingRollout is what must end before a StatefulSet can be replaced without disturbing its pods.
type pendingRollout struct {
	// reason names the pods, and says whether waiting can end. It is empty for a steady set.
	reason string
	// endless is true when only a person can end it.
	endless bool
}

// wantsPod reports whether the ordinal of a pod or PVC is among the set's replicas.
func wantsPod(set *appsv1.StatefulSet, name string) bool {
	index := ordinalOf(name) - kube.FirstOrdinal(set)
	return index >= 0 && index < kube.Replicas(set)
}

// rollsOut is false under OnDelete: there a pending template reaches a pod when someone deletes
// it, with the old set as with the new.
func rollsOut(set *appsv1.StatefulSet) bool {
	status := set.Status
	return set.Spec.UpdateStrategy.Type != appsv1.OnDeleteStatefulSetStrategyType &&
		status.CurrentRevision != status.UpdateRevision && status.UpdatedReplicas < max(status.Replicas, ptr.Deref(set.Spec.Replicas, 1))
}

func (r *recreation) pendingRollout(ctx context.Context, set *appsv1.StatefulSet) (pendingRollout, error) {
	if set.Status.ObservedGeneration < set.Generation {
		return pendingRollout{reason: "its controller has not yet seen its last edit, which takes a moment unless kube-controller-manager is down"}, nil
	}
	if !rollsOut(set) && set.Status.Replicas <= ptr.Deref(set.Spec.Replicas, 1) {
		return pendingRollout{}, nil
	}
	list, err := r.client.CoreV1().Pods(set.Namespace).List(ctx, metav1.ListOptions{LabelSelector: metav1.FormatLabelSelector(set.Spec.Selector)})
	if err != nil {
		return pendingRollout{}, fmt.Errorf("cannot read the pods of sts/%s, which is changing: %w", set.Name, err)
	}
	pods := slices.DeleteFunc(list.Items, func(pod corev1.Pod) bool { return !metav1.IsControlledBy(&pod, set) })
	slices.SortFunc(pods, func(a, b corev1.Pod) int { return state.CompareNames(a.Name, b.Name) })
	return explainRollout(set, pods), nil
}

func explainRollout(set *appsv1.StatefulSet, pods []corev1.Pod) pendingRollout {
	partition := int(ptr.Deref(ptr.Deref(set.Spec.UpdateStrategy.RollingUpdate, appsv1.RollingUpdateStatefulSetStrategy{}).Partition, 0))
	var surplus, outdated, held, unready []string
	for i := range pods {
		pod := &pods[i]
		switch {
		case !wantsPod(set, pod.Name):
			surplus = append(surplus, pod.Name)
			continue
		case pod.Labels[appsv1.StatefulSetRevisionLabel] == set.Status.UpdateRevision:
		case ordinalOf(pod.Name)-kube.FirstOrdinal(set) < partition:
			held = append(held, pod.Name)
		default:
			outdated = append(outdated, pod.Name)
		}
		if !kube.PodReady(pod) {
			unready = append(unready, pod.Name)
		}
	}
	reason := "a rollout is under way"
	switch {
	case rollsOut(set) && len(held) > 0:
		return pendingRollout{endless: true, reason: fmt.Sprintf("%s, and its partition of %d keeps %s on the old template, so waiting will not end it: finish or revert the rollout",
			reason, partition, state.JoinMax(held, 3))}
	case len(surplus) > 0:
		reason = "a scale-down is under way, with " + state.JoinMax(surplus, 3) + " still to go"
	case len(outdated) > 0:
		reason += ", with " + state.JoinMax(outdated, 3) + " still to be replaced"
	}
	if len(unready) > 0 {
		return pendingRollout{reason: fmt.Sprintf("%s; waiting ends only once %s is Ready, and %s says why it is not",
			reason, unready[0], state.Kubectl("describe pod").With(unready[0]).In(set.Namespace).Hint())}
	}
	return pendingRollout{reason: reason + "; waiting will end it"}
}
