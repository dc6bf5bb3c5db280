package fault

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/samber/lo"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/internal/worker"
)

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
	//nolint:errorlint // the caller must not take why's kind for that of this error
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
