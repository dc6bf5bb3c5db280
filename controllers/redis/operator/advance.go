package operator

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ballast-ops/ballast/controllers/redis/admin"
	"github.com/ballast-ops/ballast/controllers/redis/mover"
	"github.com/ballast-ops/ballast/controllers/redis/pods"
	"github.com/ballast-ops/ballast/controllers/redis/topology"
	"github.com/ballast-ops/ballast/controllers/runner"
	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/internal/worker"
)

var (
	errGone   = errors.New("the resource has been deleted")
	errEdited = errors.New("someone has edited the resource since; look at it, and apply it again")
)

// stepsPerPass keeps a step that never takes effect from running without a pause.
const stepsPerPass = 40

// tending is one pass over one resource.
type tending struct {
	*Operator
	*charge
	name    state.Name
	allowed func(metav1.Object) bool
	report  func(state.Progress)

	resource *redisResource
	verdict  verdict
}

func (o *Operator) tend(name state.Name, allowed func(metav1.Object) bool, report func(state.Progress)) *tending {
	workloads := []string{name.Name + "-" + roleMaster, name.Name + "-" + roleSlave, name.Name + "-" + roleStandalone}
	return &tending{Operator: o, charge: o.chargeOf(chargeKey{Name: name}, workloads), name: name, allowed: allowed, report: report}
}

// advance takes a resource as far as it can go without waiting. It takes no lock
// unless there is something to write.
func (o *Operator) advance(ctx context.Context, name state.Name, allowed func(metav1.Object) bool, report func(state.Progress)) (verdict, error) {
	t := o.tend(name, allowed, report)
	t.Lock()
	defer t.Unlock()
	if err := t.look(ctx); err != nil {
		return t.verdict, err
	}
	if !t.ripe() {
		if statusOf(t.resource, t.verdict, time.Now()).same(t.resource.Status) {
			return t.verdict, nil
		}
		return t.verdict, o.turns.Do(ctx, name.Namespace, t.writeStatus)
	}
	err := o.locked(ctx, name.Namespace, t.resource.workloads(), "reconciling redis/"+name.Name, t.work)
	return t.verdict, err
}

func (t *tending) ripe() bool {
	var decision admin.Decision
	if t.verdict.step != nil {
		decision.Steps = []admin.Step{*t.verdict.step}
	}
	_, ripe := t.debouncer.Due(decision, time.Now())
	return ripe || t.verdict.write != nil
}

func (t *tending) work(ctx context.Context, locks runner.Locks, unfinished error) error {
	for range stepsPerPass {
		if err := t.look(ctx); err != nil {
			return err
		}
		if unfinished != nil && t.verdict.acts() {
			t.verdict = verdict{phase: t.verdict.phase, cluster: t.verdict.cluster}.following(admin.Repair(t.verdict.cluster, admin.Rules{OnlyAddresses: true}))
			if !t.verdict.acts() {
				return unfinished
			}
		}
		if err := t.writeStatus(ctx); err != nil || !t.ripe() {
			return err
		}
		var waiting notYet
		if err := t.act(ctx, locks); errors.As(err, &waiting) {
			t.report(state.Progress{Detail: state.Sanitize(t.verdict.text + ": " + string(waiting))})
			return nil
		} else if err != nil {
			return t.failed(ctx, err)
		}
	}
	return nil
}

func (t *tending) act(ctx context.Context, locks runner.Locks) error {
	if err := locks.Err(); err != nil {
		return err
	}
	if t.verdict.write != nil {
		t.record(t.name, t.charge, t.verdict.text)
		if err := t.verdict.write.run(ctx, t.env.Client); err != nil {
			return err
		}
		return t.awaitCache(ctx)
	}
	edited, stop := t.watchForEdit(ctx)
	defer stop()
	var meter admin.Meter
	err := t.take(ctx, t.name, t.charge, t.verdict.cluster, *t.verdict.step, cmp.Or(doingIn[t.verdict.phase], "repairing"), locks, mover.Options{
		Rules: mover.Rules{MoveRisks: t.resource.risks()}, Stop: edited, Progress: func(p mover.Progress) { t.report(meter.Read(p, time.Now())) },
	})
	if errors.Is(err, mover.ErrStopped) {
		return nil
	}
	return err
}

// awaitCache waits until the cached pods show the last write. A pod that was
// deleted must not count as in sync, or a second one would follow it.
func (t *tending) awaitCache(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	pod := t.verdict.write.pod
	for pod != nil {
		if now, found := t.env.Cache.Pods().Get(pod.Namespace, pod.Name); !found || t.verdict.write.shown(now) {
			break
		}
		if err := worker.Sleep(ctx, 20*time.Millisecond); err != nil {
			return fmt.Errorf("the watch of pods has not shown the change to %s: %w", pod.Name, err)
		}
	}
	return nil
}

// watchForEdit closes a channel when the spec changes, so that a long move ends at its next safe point.
func (t *tending) watchForEdit(ctx context.Context) (<-chan struct{}, func()) {
	ctx, stop := context.WithCancel(ctx)
	edited, generation := make(chan struct{}), t.resource.Generation
	go func() {
		for worker.Sleep(ctx, 2*time.Second) == nil {
			live, err := t.env.Client.Metadata.Resource(servedAt).Namespace(t.name.Namespace).Get(ctx, t.name.Name, metav1.GetOptions{})
			if apierrors.IsNotFound(err) || err == nil && live.Generation != generation {
				close(edited)
				return
			}
		}
	}()
	return edited, stop
}

// failed puts an error that will not pass by itself into the status.
func (t *tending) failed(ctx context.Context, err error) error {
	if !apierrors.IsInvalid(err) && !apierrors.IsForbidden(err) && !isRefusal(err) && !errors.As(err, new(*mover.Refusal)) {
		return err
	}
	t.stuck = stuck{generation: t.resource.Generation, step: t.verdict.text, why: fmt.Sprintf("%s: %v", t.verdict.text, err), retry: time.Now().Add(retryStuck)}
	t.verdict = verdict{phase: phaseFailed, text: t.stuck.why, cluster: t.verdict.cluster}
	return t.writeStatus(ctx)
}

// stuck is a step that was refused. It is not tried again for a while, unless the spec changes.
type stuck struct {
	generation int64
	step, why  string
	retry      time.Time
}

const retryStuck = 30 * time.Second

func (t *tending) look(ctx context.Context) error {
	object, err := t.env.Client.Dynamic.Resource(servedAt).Namespace(t.name.Namespace).Get(ctx, t.name.Name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err) || err == nil && object.GetDeletionTimestamp() != nil:
		return errGone
	case err != nil:
		return err
	case !t.allowed(object):
		return errEdited
	}
	var invalid error
	t.resource, invalid = decode(object)
	objects, err := readOwned(ctx, t.env.Client, t.resource)
	if err != nil && !isRefusal(err) {
		return err
	}
	if invalid = cmp.Or(invalid, err); invalid == nil {
		invalid = objects.checkEdit(t.resource)
	}
	objects.readBudgets(ctx, t.env.Client, t.resource)
	cluster, err := t.survey(ctx, objects)
	if err != nil {
		return err
	}
	if invalid != nil {
		t.verdict = refusedVerdict(invalid, objects, cluster)
	} else if t.verdict = (situation{t.resource, objects, t.env.Client, cluster, t.told}).decide(); t.verdict.done() {
		clear(t.told)
		t.verdict = growStorage(t.resource, objects, t.verdict)
	}
	if t.stuck.generation == t.resource.Generation && t.stuck.step == t.verdict.text && time.Now().Before(t.stuck.retry) {
		t.verdict = verdict{phase: phaseFailed, text: t.stuck.why, cluster: cluster}
	}
	t.report(state.Progress{Detail: state.Sanitize(t.verdict.text)})
	return nil
}

// survey asks the servers of the resource's own StatefulSets, and no namesake's.
func (t *tending) survey(ctx context.Context, objects *owned) (*topology.Cluster, error) {
	all, err := t.finder.Pods(ctx, t.name.Namespace)
	if err != nil {
		return nil, err
	}
	own := func(pod string) bool {
		workload, _ := pods.SplitOrdinal(pod)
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
	t.nodes.Prune(servers)
	return topology.Assemble(topology.Filter(servers, func(m *topology.Member) bool { return own(m.Name) })), err
}

// refusedVerdict goes on healing what runs, since a typing error must not leave a cluster down.
func refusedVerdict(why error, objects *owned, cluster *topology.Cluster) verdict {
	v := verdict{phase: phaseFailed, refused: true, text: why.Error(), cluster: cluster}
	if decision := admin.Repair(cluster, admin.Rules{AllPods: true, OpenFor: abandonedAfter}); objects.sets[roleMaster] != nil && len(decision.Steps) > 0 {
		v.step = &decision.Steps[0]
	}
	return v
}

func (t *tending) writeStatus(ctx context.Context) error {
	next := statusOf(t.resource, t.verdict, time.Now())
	if next.same(t.resource.Status) {
		return nil
	}
	return t.patchStatus(ctx, t.resource, next)
}

func (o *Operator) patchStatus(ctx context.Context, r *redisResource, next status) error {
	type patchOperation struct {
		Op    string `json:"op"`
		Path  string `json:"path"`
		Value any    `json:"value"`
	}
	// Naming the version that was read makes the write fail if there is a newer one.
	patch, err := json.Marshal([]patchOperation{{"replace", "/metadata/resourceVersion", r.ResourceVersion}, {"add", "/status", next}})
	if err != nil {
		return err
	}
	written, err := o.env.Client.Dynamic.Resource(servedAt).Namespace(r.Namespace).
		Patch(ctx, r.Name, types.JSONPatchType, patch, metav1.PatchOptions{FieldManager: kube.FieldManager}, "status")
	if err != nil {
		return fmt.Errorf("write the status of redis/%s: %w", r.Name, err)
	}
	r.Status, r.ResourceVersion = next, written.GetResourceVersion()
	return nil
}
