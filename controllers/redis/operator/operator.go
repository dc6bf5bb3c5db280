package operator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/ballast-ops/ballast/controllers/redis/admin"
	"github.com/ballast-ops/ballast/controllers/redis/mover"
	"github.com/ballast-ops/ballast/controllers/redis/pods"
	"github.com/ballast-ops/ballast/controllers/redis/pool"
	"github.com/ballast-ops/ballast/controllers/redis/topology"
	"github.com/ballast-ops/ballast/controllers/runner"
	"github.com/ballast-ops/ballast/controllers/system"
	"github.com/ballast-ops/ballast/internal/confirmed"
	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/internal/worker"
)

const (
	// resync finds what no watch reports: what happens inside Redis.
	resync    = 5 * time.Second
	whileBusy = 300 * time.Millisecond
	// Moving slots holds a worker for as long as it takes, so there are many.
	workers = 16
	// originalLease is the original operator's leader election. Its Deployment has no label of its own.
	originalLease = "6cab913b.cloud.tencent.com"
)

// Activity hears what is being done to some workloads. An empty name means that it has ended.
type Activity func(namespace string, workloads []string, name string, moving topology.Slots)

// Operator is safe for concurrent use.
type Operator struct {
	env      *system.Env
	finder   *pods.Finder
	activity Activity
	turns    *system.NamespaceLeases
	original *kube.Detector

	mu      sync.Mutex
	charges map[chargeKey]*charge
	ownsCRD bool
	crdRead time.Time
}

// chargeKey names a Redis resource, or with healed set a StatefulSet.
type chargeKey struct {
	state.Name
	healed bool
}

// charge is what is remembered of one Redis between passes. Losing it costs only time.
type charge struct {
	sync.Mutex // one pass at a time, whether a queue or a command runs it
	nodes      *pool.Pool
	workloads  []string
	found      time.Time
	debouncer  admin.Debouncer
	stuck      stuck
	recorded   string // the last step that went into the log
	told       map[string]string
	// driven counts the commands that are seeing it through. They report progress, so the queue stands back.
	driven atomic.Int32
	// moved is what the moves of this process have to remember.
	moved mover.Record
	// harm is what those moves could not prevent, until a command has said it.
	harm []string
}

// New makes an operator that does nothing until Watch, or until a proposal is carried out.
func New(env *system.Env, finder *pods.Finder, activity Activity) *Operator {
	o := &Operator{
		env: env, finder: finder, activity: activity, charges: map[chargeKey]*charge{},
		turns:    system.NewNamespaceLeases(env, state.SystemRedis, 2*time.Second),
		original: kube.NewDetector(env.Client, kube.Signs{Lease: originalLease, Deployment: "app=redis-operator"}),
	}
	env.Workers.GoSupport("redis operator connections", func(ctx context.Context) {
		<-ctx.Done()
		o.mu.Lock()
		defer o.mu.Unlock()
		for _, c := range o.charges {
			c.nodes.Close()
		}
	})
	return o
}

func (o *Operator) chargeOf(key chargeKey, workloads []string) *charge {
	o.mu.Lock()
	defer o.mu.Unlock()
	c := o.charges[key]
	if c == nil || !slices.Equal(c.workloads, workloads) {
		if c != nil {
			c.nodes.Close()
		}
		c = &charge{nodes: pool.New(o.finder.Config(key.Namespace, workloads...)), workloads: workloads, found: time.Now(), told: map[string]string{}}
		o.charges[key] = c
	}
	return c
}

// drop forgets a Redis, or says when to try again. A command may be at work on it, and
// closing that one's connections would leave slots open.
func (o *Operator) drop(key chargeKey) (again time.Duration) {
	o.mu.Lock()
	defer o.mu.Unlock()
	c := o.charges[key]
	if c == nil {
		return 0
	}
	if !c.TryLock() {
		return time.Second
	}
	defer c.Unlock()
	c.nodes.Close()
	delete(o.charges, key)
	return 0
}

// Resources are the cached Redis resources, with no spec but the mode.
func (o *Operator) Resources() *kube.Informer[*unstructured.Unstructured] {
	return o.env.Cache.Custom(servedAt, func(object *unstructured.Unstructured) *unstructured.Unstructured {
		mode, _, _ := unstructured.NestedString(object.Object, "spec", "mode")
		object.Object["spec"] = map[string]any{"mode": mode}
		unstructured.RemoveNestedField(object.Object, "status", "redisNodes")
		return object
	})
}

// Trouble returns why a cached resource has failed, and whether that is because its spec is refused.
func Trouble(object *unstructured.Unstructured) (why string, refused bool) {
	r, _ := decode(object)
	if r.Status.Phase != phaseFailed {
		return "", false
	}
	return cmp.Or(r.Status.condition(conditionReady).Message, "its operator reports it as failed"), r.Status.condition(conditionRefused).Status == "True"
}

// doingIn names the work of each phase that passes.
var doingIn = map[string]string{phaseCreating: "creating", phaseAdding: "scaling", phaseDeleting: "scaling", phaseUpdating: "updating"}

// Doing names the work that any process is doing on a resource, or is "". The phase alone would
// also cover for a reconciler that has died.
func (o *Operator) Doing(ctx context.Context, name state.Name) string {
	object, found := o.Resources().Get(name.Namespace, name.Name)
	if !found {
		return ""
	}
	r, _ := decode(object)
	doing := doingIn[r.Status.Phase]
	if ready := r.Status.condition(conditionReady); ready.Reason == reasonHealing && !strings.HasPrefix(ready.Message, waitingPrefix) {
		doing = "repairing"
	}
	if doing == "" || !o.turns.Taken(ctx, name.Namespace) {
		return ""
	}
	return doing
}

// Unfinished says how far the work on a cached resource has come, or is "" if none is under way.
func Unfinished(object *unstructured.Unstructured) string {
	r, _ := decode(object)
	if doingIn[r.Status.Phase] == "" {
		return ""
	}
	return state.Sanitize(strings.TrimSuffix(r.Status.Phase+": "+r.Status.condition(conditionReady).Message, ": "))
}

// Watch starts the reconcilers. The policy decides, at each pass, what they may touch.
func (o *Operator) Watch() {
	resources, sets := o.Resources(), o.env.Cache.StatefulSets()
	queue := worker.NewQueue(o.env.Workers, "redis resources", workers, o.pass)
	healing := worker.NewQueue(o.env.Workers, "redis healing", workers, o.heal)
	resources.OnChange(func(before, after *unstructured.Unstructured) { queue.Add(kube.NameOf(cmp.Or(after, before))) })
	sets.OnChange(func(before, after *appsv1.StatefulSet) {
		set := cmp.Or(after, before)
		if owner := metav1.GetControllerOf(set); owner != nil && owner.APIVersion == APIVersion {
			queue.Add(state.Name{Namespace: set.Namespace, Name: owner.Name})
		} else if set.Annotations[healAnnotation] == "true" {
			healing.Add(kube.NameOf(set))
		}
	})
	o.env.Cache.Pods().OnChange(func(before, after *corev1.Pod) {
		if pod := cmp.Or(after, before); pod.Labels[pods.ResourceLabel] != "" {
			queue.Add(state.Name{Namespace: pod.Namespace, Name: pod.Labels[pods.ResourceLabel]})
		}
	})
	review := func() {
		o.env.Store.SetMode(state.Mode{System: state.SystemRedis, Reconciling: o.env.Policy.ReconcilesOptedIn(state.SystemRedis)})
		for _, object := range resources.List("") {
			queue.Add(kube.NameOf(object))
		}
		for _, set := range sets.List("") {
			if set.Annotations[healAnnotation] == "true" {
				healing.Add(kube.NameOf(set))
			}
		}
	}
	o.env.Policy.OnChange(review)
	review()
}

// defersToOperator returns why the work is another operator's, or "".
func (o *Operator) defersToOperator(ctx context.Context) (string, error) {
	o.mu.Lock()
	owns, fresh := o.ownsCRD, time.Since(o.crdRead) < 30*time.Second
	o.mu.Unlock()
	if !owns || !fresh {
		var err error
		if owns, err = o.env.Client.OwnsCRD(ctx, servedAt.GroupResource()); err != nil {
			return "", err
		}
		o.mu.Lock()
		o.ownsCRD, o.crdRead = owns, time.Now()
		o.mu.Unlock()
	}
	if o.finder.Off() {
		return "", pods.ErrDialOff
	}
	if owns {
		return "", nil
	}
	if !o.env.Policy.Manages(state.SystemRedis) {
		return "the Redis CRD did not come from `ballast install`, or may not be read, so another operator may be at work; pass --manage redis if none is", nil
	}
	presence, err := o.original.Presence(ctx)
	if err == nil && presence == kube.OperatorRunning {
		return "redis-operator is running", nil
	}
	return "", err
}

// mirrored reports whether a pass would read objects from an earlier run.
func (o *Operator) mirrored() bool {
	return o.Resources().Mirrored() || o.env.Cache.StatefulSets().Mirrored() || o.env.Cache.Pods().Mirrored()
}

func confirmedID(object metav1.Object) confirmed.ID {
	return confirmed.Of(object.GetUID(), strconv.AppendInt(nil, object.GetGeneration(), 10))
}

func (o *Operator) pass(ctx context.Context, name state.Name) (time.Duration, error) {
	object, found := o.Resources().Get(name.Namespace, name.Name)
	handed := o.env.Policy.ReconcilesOptedIn(state.SystemRedis)
	if !found || o.finder.Off() || !o.env.Policy.Writes() || !handed && !o.env.Confirmed.Here(confirmedID(object)) {
		return o.drop(chargeKey{Name: name}), nil
	}
	if o.mirrored() {
		return time.Second, nil
	}
	if o.tend(name, nil, nil).driven.Load() > 0 {
		return time.Second, nil
	}
	why, err := o.defersToOperator(ctx)
	if err != nil {
		return 0, err
	}
	mode := state.Mode{System: state.SystemRedis, Reconciling: handed}
	if why != "" {
		mode.Operator = "redis-operator"
	}
	if o.env.Store.SetMode(mode); why != "" {
		return time.Minute, nil
	}
	allowed := func(live metav1.Object) bool { return handed || o.env.Confirmed.Here(confirmedID(live)) }
	v, err := o.advance(ctx, name, allowed, func(state.Progress) {})
	switch {
	case errors.Is(err, errGone) || errors.Is(err, errEdited):
		return 0, nil
	case isHeld(err):
		return time.Second, nil
	case err != nil:
		return 0, err
	case v.done():
		o.env.Confirmed.Remove(confirmedID(object))
	case v.acts() || v.waiting:
		return whileBusy, nil
	}
	return resync, nil
}

func isHeld(err error) bool {
	return errors.As(err, new(*kube.HeldError)) || errors.As(err, new(*pool.BusyError))
}

// locked runs work under the locks that operations take. It is told of an operation that
// is unfinished, and may then only restore addresses, which that operation needs too.
func (o *Operator) locked(ctx context.Context, namespace string, workloads []string, purpose string, work func(ctx context.Context, locks runner.Locks, unfinished error) error) error {
	return o.turns.Do(ctx, namespace, func(ctx context.Context) error {
		locks, err := o.env.Operations.TryLock(ctx, namespace, workloads, purpose)
		if err != nil {
			return err
		}
		defer locks.Release()
		ctx, stop := locks.Bind(ctx)
		defer stop()
		journals, err := o.env.Operations.List(ctx, namespace)
		if err != nil {
			return err
		}
		var unfinished error
		if j := runner.FindUnfinished(journals, state.SystemRedis, workloads); j != nil {
			unfinished = &kube.HeldError{Holder: j.AskedBy, Purpose: fmt.Sprintf("the interrupted %s; finish it with %s", j.Name.Name, j.Hint("resume"))}
		}
		return work(ctx, locks, unfinished)
	})
}

// take carries out a step under the lock in the nodes. When ctx ends, a move finishes its open slots first.
func (o *Operator) take(ctx context.Context, name state.Name, c *charge, cluster *topology.Cluster, step admin.Step, doing string, locks runner.Locks, options mover.Options) error {
	lock, err := c.nodes.Lock(ctx, cluster, "reconciler,"+kube.Person())
	if err != nil {
		return err
	}
	defer lock.Release()
	o.record(name, c, step.Text)
	o.activity(name.Namespace, c.workloads, doing, nil)
	defer o.activity(name.Namespace, c.workloads, "", nil)
	session := &admin.Session{Nodes: c.nodes, Options: options}
	session.Fence = func() error { return cmp.Or(locks.Err(), lock.Check()) }
	session.Note = func(note string) { o.record(name, c, note) }
	session.Progress = func(p mover.Progress) {
		if o.activity(name.Namespace, c.workloads, doing, p.Moving); options.Progress != nil {
			options.Progress(p)
		}
	}
	session.GivingUp = func(ctx context.Context, slots topology.Slots) error { return o.RecordLoss(ctx, name, slots) }
	session.Record = &c.moved
	stop, forget := admin.EitherEnds(ctx, options.Stop)
	defer forget()
	session.Stop = stop
	ctx, release := locks.WithGrace(ctx)
	defer release()
	err = session.Take(ctx, step)
	for _, harm := range c.moved.Harm() {
		o.record(name, c, harm)
		c.harm = append(c.harm[max(0, len(c.harm)-4):], harm)
	}
	c.moved = mover.Record{Runs: c.moved.Runs, Unsaved: c.moved.Unsaved && len(c.moved.Reloaded) == 0}
	return err
}

func (o *Operator) record(name state.Name, c *charge, text string) {
	if text == c.recorded {
		return
	}
	c.recorded = text
	o.env.Log.Info("redis step", "namespace", name.Namespace, "object", name.Name, "detail", text)
	o.env.Store.Record(state.Event{Time: time.Now(), Namespace: name.Namespace, Workload: c.workloads[0], System: state.SystemRedis, Object: name.Name, Text: text, Logged: true})
}
