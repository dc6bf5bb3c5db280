package operator

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ballast-ops/ballast/controllers/driver/redis/topology"
	"github.com/ballast-ops/ballast/controllers/redis/admin"
	"github.com/ballast-ops/ballast/controllers/redis/mover"
	"github.com/ballast-ops/ballast/controllers/runner"
	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/internal/worker"
)

var (
	errGone   = errors.New("the resource has been deleted")
	errEdited = errors.New("someone has edited the resource since; look at it, and apply it again")
)

// stepsPerReconcile keeps a step that never takes effect from running without a pause.
const stepsPerReconcile = 40

// reconciliation is one attempt to bring one resource to its spec.
type reconciliation struct {
	*Operator
	*clusterState
	name    state.Name
	allowed func(metav1.Object) bool
	report  func(state.Progress)

	resource   *redisResource
	nextAction nextAction
}

func (o *Operator) begin(name state.Name, allowed func(metav1.Object) bool, report func(state.Progress)) *reconciliation {
	workloads := []string{name.Name + "-" + roleMaster, name.Name + "-" + roleSlave, name.Name + "-" + roleStandalone}
	return &reconciliation{Operator: o, clusterState: o.stateOf(stateKey{Name: name}, workloads), name: name, allowed: allowed, report: report}
}

// advance takes a resource as far as it can go without waiting. It takes no lock
// unless there is something to write.
func (o *Operator) advance(ctx context.Context, name state.Name, allowed func(metav1.Object) bool, report func(state.Progress)) (nextAction, error) {
	t := o.begin(name, allowed, report)
	t.Lock()
	defer t.Unlock()
	if err := t.observe(ctx); err != nil {
		return t.nextAction, err
	}
	if !t.due() {
		if statusOf(t.resource, t.nextAction, time.Now()).same(t.resource.Status) {
			return t.nextAction, nil
		}
		return t.nextAction, o.leases.Do(ctx, name.Namespace, t.writeStatus)
	}
	err := o.locked(ctx, name.Namespace, t.resource.workloads(), "reconciling redis/"+name.Name, t.work)
	return t.nextAction, err
}

func (t *reconciliation) due() bool {
	var decision admin.Decision
	if t.nextAction.step != nil {
		decision.Steps = []admin.Step{*t.nextAction.step}
	}
	_, due := t.debouncer.Due(decision, time.Now())
	return due || t.nextAction.write != nil
}

func (t *reconciliation) work(ctx context.Context, locks runner.Locks, unfinished error) error {
	for range stepsPerReconcile {
		if err := t.observe(ctx); err != nil {
			return err
		}
		if unfinished != nil && t.nextAction.acts() {
			t.nextAction = nextAction{phase: t.nextAction.phase, cluster: t.nextAction.cluster}.following(admin.Repair(t.nextAction.cluster, admin.Rules{OnlyAddresses: true}))
			if !t.nextAction.acts() {
				return unfinished
			}
		}
		if err := t.writeStatus(ctx); err != nil || !t.due() {
			return err
		}
		if err := t.act(ctx, locks); worker.IsWaiting(err) {
			t.report(state.Progress{Detail: state.Sanitize(t.nextAction.text + ": " + err.Error())})
			return nil
		} else if err != nil {
			return t.failed(ctx, err)
		}
	}
	return nil
}

func (t *reconciliation) act(ctx context.Context, locks runner.Locks) error {
	if err := locks.Err(); err != nil {
		return err
	}
	if t.nextAction.write != nil {
		t.record(t.name, t.clusterState, t.nextAction.text)
		if err := t.nextAction.write.run(ctx); err != nil {
			return err
		}
		return t.awaitCache(ctx)
	}
	edited, stop := t.watchForEdit(ctx)
	defer stop()
	var meter admin.Meter
	err := t.take(ctx, t.name, t.clusterState, t.nextAction.cluster, *t.nextAction.step, cmp.Or(doingIn[t.nextAction.phase], "repairing"), locks, mover.Options{
		Rules: mover.Rules{MoveRisks: t.resource.risks()}, Stop: edited.Done(), Progress: func(p mover.Progress) { t.report(meter.Read(p, time.Now())) },
	})
	if errors.Is(err, mover.ErrStopped) {
		return nil
	}
	return err
}

// awaitCache waits until the cached pods show the last write. A pod that was
// deleted must not count as in sync, or a second one would follow it.
func (t *reconciliation) awaitCache(ctx context.Context) error {
	pod := t.nextAction.write.pod
	if pod == nil {
		return nil
	}
	ctx, cancel := context.WithTimeoutCause(ctx, time.Minute, fmt.Errorf("the watch of pods has not shown the change to %s", pod.Name))
	defer cancel()
	return worker.Every(20*time.Millisecond).Poll(ctx, func() error {
		if now, found := t.Cache.Pods().Get(pod.Namespace, pod.Name); found && !t.nextAction.write.shown(now) {
			return worker.Waiting("the watch of pods is behind")
		}
		return nil
	})
}

// watchForEdit gives a context that also ends when the spec changes, so that a long move ends at its next safe point.
func (t *reconciliation) watchForEdit(ctx context.Context) (context.Context, func()) {
	ctx, stop := context.WithCancel(ctx)
	generation := t.resource.Generation
	go func() {
		for worker.Sleep(ctx, 2*time.Second) == nil {
			live, err := t.Client.Metadata.Resource(servedAt).Namespace(t.name.Namespace).Get(ctx, t.name.Name, metav1.GetOptions{})
			if apierrors.IsNotFound(err) || err == nil && live.Generation != generation {
				stop()
			}
		}
	}()
	return ctx, stop
}

// failed puts an error that will not pass by itself into the status.
func (t *reconciliation) failed(ctx context.Context, err error) error {
	if !apierrors.IsInvalid(err) && !apierrors.IsForbidden(err) && !worker.IsTerminal(err) {
		return err
	}
	t.stuck = stuck{generation: t.resource.Generation, step: t.nextAction.id(), why: fmt.Sprintf("%s: %v", t.nextAction.text, err), retry: time.Now().Add(retryStuck)}
	t.nextAction = nextAction{phase: phaseFailed, text: t.stuck.why, cluster: t.nextAction.cluster}
	return t.writeStatus(ctx)
}

// stuck is a step that was refused. It is not tried again for a while, unless the spec changes.
type stuck struct {
	generation int64
	step       admin.StepID
	why        string
	retry      time.Time
}

const retryStuck = 30 * time.Second

func (t *reconciliation) observe(ctx context.Context) error {
	object, err := t.Get(ctx, t.name)
	switch {
	case err != nil:
		return err
	case object == nil || object.GetDeletionTimestamp() != nil:
		return errGone
	case !t.allowed(object):
		return errEdited
	}
	var invalid error
	t.resource, invalid = decode(object)
	objects, err := readOwned(ctx, t.Client, t.resource)
	if err != nil && !worker.IsTerminal(err) {
		return err
	}
	if invalid = cmp.Or(invalid, err); invalid == nil {
		invalid = objects.checkEdit(t.resource)
	}
	objects.readBudgets(ctx, t.resource)
	cluster, err := t.survey(ctx, objects)
	if err != nil {
		return err
	}
	if invalid != nil {
		t.nextAction = actionIfRefused(invalid, objects, cluster)
	} else {
		t.nextAction = observed{t.resource, objects, cluster, t.passwordOf}.decide()
	}
	if t.nextAction.done() {
		clear(t.passwordOf)
		t.nextAction = t.growStorage(t.resource, objects, t.nextAction)
	}
	if t.stuck.generation == t.resource.Generation && t.stuck.step == t.nextAction.id() && time.Now().Before(t.stuck.retry) {
		t.nextAction = nextAction{phase: phaseFailed, text: t.stuck.why, cluster: cluster}
	}
	t.report(state.Progress{Detail: state.Sanitize(t.nextAction.text)})
	return nil
}

// survey asks the servers of the resource's own StatefulSets, and no namesake's.
func (t *reconciliation) survey(ctx context.Context, objects *owned) (*topology.Cluster, error) {
	all, err := t.Finder.Pods(ctx, t.name.Namespace)
	if err != nil {
		return nil, err
	}
	own := func(pod string) bool {
		workload, _ := kube.SplitOrdinal(pod)
		for role := range objects.sets {
			if t.resource.workload(role) == workload {
				return true
			}
		}
		return slices.Contains(t.resource.workloads(), workload)
	}
	objects.pods = slices.DeleteFunc(all, func(pod *corev1.Pod) bool { return !own(pod.Name) })
	slices.SortFunc(objects.pods, func(a, b *corev1.Pod) int { return state.CompareNames(a.Name, b.Name) })
	servers, err := t.nodes.Servers(ctx)
	t.nodes.Prune(lo.Map(servers, func(m *topology.Member, _ int) string { return m.Name }))
	return topology.Assemble(topology.Filter(servers, func(m *topology.Member) bool { return own(m.Name) })), err
}

// actionIfRefused goes on healing what runs, since a typing error must not leave a cluster down.
func actionIfRefused(why error, objects *owned, cluster *topology.Cluster) nextAction {
	v := nextAction{phase: phaseFailed, refused: true, text: why.Error(), cluster: cluster}
	if decision := admin.Repair(cluster, admin.Rules{AllPods: true, OpenFor: abandonedAfter}); objects.sets[roleMaster] != nil && len(decision.Steps) > 0 {
		v.step = &decision.Steps[0]
	}
	return v
}

func (t *reconciliation) writeStatus(ctx context.Context) error {
	next := statusOf(t.resource, t.nextAction, time.Now())
	if next.same(t.resource.Status) {
		return nil
	}
	return t.patchStatus(ctx, t.resource, next)
}

func (o *Operator) patchStatus(ctx context.Context, r *redisResource, next status) error {
	// Naming the version that was read makes the write fail if there is a newer one.
	patch, _ := json.Marshal([]map[string]any{
		{"op": "replace", "path": "/metadata/resourceVersion", "value": r.ResourceVersion},
		{"op": "add", "path": "/status", "value": next},
	}) // A status always encodes.
	written, err := o.Client.Dynamic.Resource(servedAt).Namespace(r.Namespace).
		Patch(ctx, r.Name, types.JSONPatchType, patch, metav1.PatchOptions{FieldManager: kube.FieldManager}, "status")
	if err != nil {
		return fmt.Errorf("write the status of redis/%s: %w", r.Name, err)
	}
	r.Status, r.ResourceVersion = next, written.GetResourceVersion()
	return nil
}
