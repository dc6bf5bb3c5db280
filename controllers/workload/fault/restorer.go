package fault

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/samber/lo"
	batchv1 "k8s.io/api/batch/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/internal/worker"
)

// restoreJobTimeout is how long the restore Job's pod may take to run.
const restoreJobTimeout = 45 * time.Second

var errNoKubectlImage = worker.Terminalf("--kubectl-image is empty")

// CheckRestoreJob says why a namespace cannot have a restore Job, as far as that shows with no write.
func (c Injector) CheckRestoreJob(ctx context.Context, namespace string) error {
	if c.KubectlImage == "" {
		return errNoKubectlImage
	}
	permissions := []kube.Permission{
		{Verb: "create", Resource: "serviceaccounts"},
		{Verb: "create", Group: rbacv1.GroupName, Resource: "roles"}, {Verb: "create", Group: rbacv1.GroupName, Resource: "rolebindings"},
	}
	for _, verb := range []string{"create", "get", "list", "watch", "patch", "delete"} {
		permissions = append(permissions, kube.Permission{Verb: verb, Group: batchv1.GroupName, Resource: "jobs"})
	}
	return c.Client.Require(ctx, namespace, permissions...)
}

// placeRestoreJob gives the Job's timer once the Job's pod has reached the API server and waits.
// A Terminal error means that it will not. swap is the patch that is to pause the pod.
func (c Injector) placeRestoreJob(ctx context.Context, r restoreJob, swap *podPatch) (*batchv1.Job, error) {
	if r.image == "" {
		return nil, errNoKubectlImage
	}
	jobs := c.Client.BatchV1().Jobs(r.target.Namespace)
	timer, err := jobs.Get(ctx, timerName(r.id), metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		timer, err = jobs.Create(ctx, r.timer(time.Now()), metav1.CreateOptions{})
	}
	if err != nil {
		return nil, placingError(err)
	}
	job, err := jobs.Get(ctx, restoreName(r.id), metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		// An admission webhook may point the pause image at a mirror.
		swapped, dryErr := c.patch(ctx, r.target, swap, metav1.PatchOptions{DryRun: []string{metav1.DryRunAll}})
		if dryErr != nil {
			return nil, dryErr
		}
		job, err = jobs.Create(ctx, r.job(timer, swapped), metav1.CreateOptions{})
	}
	switch {
	case err != nil:
		return nil, placingError(err)
	case job.Spec.Template.Spec.ServiceAccountName != r.account(timer) || job.Annotations[imagesAnnotation] != r.imagesHash():
		return nil, cmp.Or(c.removeRestoreJob(ctx, r.target.Namespace, r.id), worker.Waiting("replacing an outdated restore Job"))
	case ptr.Deref(job.Spec.Suspend, false):
		if err := c.startRestoreJob(ctx, r, job); err != nil {
			return nil, placingError(err)
		}
	}
	err = c.restoreJobRuns(ctx, job)
	if worker.IsWaiting(err) && time.Since(madeAt(timer)) > restoreJobTimeout {
		err = worker.Terminalf("still %v after %s", err, restoreJobTimeout) // not %w, since it is no longer waiting
	}
	return timer, err
}

func placingError(err error) error {
	if apierrors.IsAlreadyExists(err) || apierrors.IsNotFound(err) {
		return worker.Waiting("waiting for another ballast, which is at work on the restore Job")
	}
	return refusedOr(err)
}

func madeAt(timer *batchv1.Job) time.Time {
	made, err := time.Parse(time.RFC3339Nano, timer.Annotations[madeAnnotation])
	if err != nil {
		return timer.CreationTimestamp.Time
	}
	return made
}

// startRestoreJob grants the Job its permissions. One write then starts it and frees it from its timer.
func (c Injector) startRestoreJob(ctx context.Context, r restoreJob, job *batchv1.Job) error {
	meta, namespace, create := r.meta(job.Spec.Template.Spec.ServiceAccountName, job), job.Namespace, metav1.CreateOptions{}
	unlessThere := func(_ any, err error) error {
		if apierrors.IsAlreadyExists(err) {
			return nil
		}
		return err
	}
	err := cmp.Or(
		unlessThere(c.Client.CoreV1().ServiceAccounts(namespace).Create(ctx, &corev1.ServiceAccount{ObjectMeta: meta}, create)),
		unlessThere(c.Client.RbacV1().Roles(namespace).Create(ctx, &rbacv1.Role{ObjectMeta: meta, Rules: r.rules()}, create)),
		unlessThere(c.Client.RbacV1().RoleBindings(namespace).Create(ctx, &rbacv1.RoleBinding{
			ObjectMeta: meta, RoleRef: rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "Role", Name: meta.Name},
			Subjects: []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: namespace, Name: meta.Name}},
		}, create)))
	if err != nil {
		return err
	}
	start := []byte(`{"metadata":{"ownerReferences":null},"spec":{"suspend":false}}`)
	_, err = c.Client.BatchV1().Jobs(namespace).Patch(ctx, job.Name, types.MergePatchType, start, metav1.PatchOptions{})
	return err
}

func (c Injector) restoreJobRuns(ctx context.Context, job *batchv1.Job) error {
	pods, err := c.Client.CoreV1().Pods(job.Namespace).List(ctx, metav1.ListOptions{LabelSelector: batchv1.ControllerUidLabel + "=" + string(job.UID)})
	if err != nil {
		return refusedOr(err)
	}
	outcome := worker.Waiting("waiting for the pod of Job %s", job.Name)
	for i := range pods.Items {
		pod := &pods.Items[i]
		if pod.DeletionTimestamp != nil {
			continue
		}
		if StatusOf(pod, waitContainer).State.Running != nil {
			return nil
		}
		for _, status := range pod.Status.InitContainerStatuses {
			if ended := status.State.Terminated; ended != nil && ended.ExitCode != 0 {
				outcome = worker.Terminalf("kubectl failed in pod %s: %.300s", pod.Name, state.Sanitize(strings.TrimSpace(ended.Message)))
			} else if waiting := status.State.Waiting; waiting != nil && strings.Contains(waiting.Reason, "Image") {
				outcome = worker.Terminalf("%s for --kubectl-image %s", state.Sanitize(waiting.Reason), c.KubectlImage)
			}
		}
	}
	if len(pods.Items) > 0 {
		return outcome
	}
	// A quota or an admission policy that refuses the pod shows only in an Event.
	events, err := c.Client.CoreV1().Events(job.Namespace).List(ctx, metav1.ListOptions{FieldSelector: "reason=FailedCreate,involvedObject.uid=" + string(job.UID)})
	if err == nil && len(events.Items) > 0 && !strings.Contains(events.Items[0].Message, "error looking up service account") {
		return worker.Terminalf("%.300s", state.Sanitize(events.Items[0].Message))
	}
	return outcome
}

// setTimer brings the timer forward for a fault that lasts a given time from its start.
func (c Injector) setTimer(ctx context.Context, timer *batchv1.Job, until time.Time) error {
	seconds := timerSeconds(madeAt(timer), until)
	if seconds == ptr.Deref(timer.Spec.ActiveDeadlineSeconds, 0) {
		return nil
	}
	patch := fmt.Appendf(nil, `{"spec":{"activeDeadlineSeconds":%d}}`, seconds)
	if _, err := c.Client.BatchV1().Jobs(timer.Namespace).Patch(ctx, timer.Name, types.MergePatchType, patch, metav1.PatchOptions{}); err != nil {
		return placingError(err)
	}
	return nil
}

// removeRestoreJob needs no permission: a Job that stays finds nothing to restore, and removes itself.
func (c Injector) removeRestoreJob(ctx context.Context, namespace, id string) error {
	for _, name := range []string{restoreName(id), timerName(id)} {
		err := c.Client.BatchV1().Jobs(namespace).Delete(ctx, name, metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationBackground)})
		if err != nil && !apierrors.IsNotFound(err) && !apierrors.IsForbidden(err) {
			return fmt.Errorf("cannot delete Job %s: %w", name, err)
		}
	}
	return nil
}

const (
	// NoUIQuestion labels a Lease that asks whether a --no-ui will end overdue faults in its namespace.
	NoUIQuestion = "ballast.ops/ask-no-ui"
	noUITimeout  = 5 * time.Second
)

// ErrNothingEndsIt is the refusal of a pause that would outlast a killed ballast.
var ErrNothingEndsIt = errors.New("nothing would end the pause if ballast were killed")

// DescribePause gives what a plan says of pausing these pods.
func (c Injector) DescribePause(ctx context.Context, pods []*corev1.Pod) (steps, warnings []string) {
	for _, pod := range pods {
		for _, container := range Containers(pod) {
			if container.ImagePullPolicy == corev1.PullAlways {
				warnings = append(warnings, fmt.Sprintf("%s has imagePullPolicy Always: its pod starts again only if the registry still serves it.", container.Image))
			}
		}
	}
	for _, pod := range onePerNamespace(pods) {
		switch why := c.CheckRestoreJob(ctx, pod.Namespace); {
		case why == nil:
			steps = append(steps, "First start a Job for each pod, which restores it on time even if ballast is killed.")
		case c.AcceptStuckPause:
			warnings = append(warnings, fmt.Sprintf("No restore Job can run (%v). If ballast is killed, the pause stays until %s.", why, state.Ballast("recover --all").In(pod.Namespace).Hint()))
		default:
			warnings = append(warnings, fmt.Sprintf("No restore Job can run (%v), so this is refused unless a `ballast --no-ui` answers for %s.", why, pod.Namespace))
		}
	}
	return lo.Uniq(steps), lo.Uniq(warnings)
}

// RequireRestorer refuses, before anything is stored, a pause that is known to have nothing to end it.
func (c Injector) RequireRestorer(ctx context.Context, pods []*corev1.Pod) error {
	for _, pod := range onePerNamespace(pods) {
		if why := c.CheckRestoreJob(ctx, pod.Namespace); kube.IsTransient(why) {
			return why
		} else if why != nil {
			if err := c.allowWithoutJob(ctx, pod, why); err != nil {
				return state.Refuse("%w", err)
			}
		}
	}
	return nil
}

func (c Injector) allowWithoutJob(ctx context.Context, pod *corev1.Pod, why error) error {
	if c.AcceptStuckPause || c.Unattended {
		return nil
	}
	if answered, err := c.askNoUI(ctx, pod); answered || kube.IsTransient(err) || ctx.Err() != nil {
		return err
	}
	// The caller must not take why's kind for that of this error.
	return worker.Terminalf("%w, since no restore Job can run: %v. Fix that, run %s, or pass --accept-stuck-pause",
		ErrNothingEndsIt, why, state.Ballast("--no-ui").In(pod.Namespace).Hint())
}

// askNoUI needs permissions only in the pod's namespace, wherever the --no-ui runs.
func (c Injector) askNoUI(ctx context.Context, pod *corev1.Pod) (answered bool, err error) {
	leases := c.Client.CoordinationV1().Leases(pod.Namespace)
	question, err := leases.Create(ctx, &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{
		GenerateName: "ballast-ask-", Labels: map[string]string{kube.ManagedByLabel: kube.FieldManager, NoUIQuestion: "true"},
		OwnerReferences: []metav1.OwnerReference{{APIVersion: "v1", Kind: "Pod", Name: pod.Name, UID: pod.UID}},
	}}, metav1.CreateOptions{})
	if err != nil {
		return false, err
	}
	defer func() {
		ctx, cancel := worker.Outlast(ctx)
		defer cancel()
		_ = leases.Delete(ctx, question.Name, metav1.DeleteOptions{}) // one that stays goes with its pod
	}()
	for asked := time.Now(); time.Since(asked) < noUITimeout; {
		if err := worker.Sleep(ctx, 100*time.Millisecond); err != nil {
			return false, err
		}
		lease, err := leases.Get(ctx, question.Name, metav1.GetOptions{})
		if err != nil || lease.Spec.HolderIdentity != nil {
			return err == nil, err
		}
	}
	return false, nil
}

func onePerNamespace(pods []*corev1.Pod) []*corev1.Pod {
	return lo.UniqBy(pods, (*corev1.Pod).GetNamespace)
}
