package operator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/ballast-ops/ballast/controllers/driver/podclient"
	"github.com/ballast-ops/ballast/controllers/driver/redis/pods"
	"github.com/ballast-ops/ballast/controllers/driver/redis/pool"
	"github.com/ballast-ops/ballast/controllers/driver/redis/topology"
	"github.com/ballast-ops/ballast/controllers/redis/admin"
	"github.com/ballast-ops/ballast/controllers/redis/mover"
	"github.com/ballast-ops/ballast/controllers/runner"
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

// Config is what the operator works with.
type Config struct {
	Client    *kube.Client
	Cache     *kube.Cache
	Store     *state.Store
	Workers   *worker.Group
	Runner    *runner.Runner
	Policy    *runner.Policy
	Confirmed *confirmed.List
	Log       *slog.Logger
	Finder    *pods.Finder
	// Grow takes one step towards giving PVCs a size, and is worker.Waiting until they have it.
	Grow func(context.Context, []*corev1.PersistentVolumeClaim, resource.Quantity) error
}

// Operator is safe for concurrent use.
type Operator struct {
	Config
	activity Activity
	leases   *runner.NamespaceLeases
	original *kube.Detector

	mu     sync.Mutex
	states map[stateKey]*clusterState
}

// stateKey names a Redis resource, or with healed set a StatefulSet.
type stateKey struct {
	state.Name
	healed bool
}

// clusterState is what is remembered of one Redis between reconciles. Losing it costs only time.
type clusterState struct {
	sync.Mutex // one reconcile at a time, whether a queue or a command runs it
	nodes      *pool.Pool
	workloads  []string
	found      time.Time
	debouncer  admin.Debouncer
	stuck      stuck
	recorded   string // the last step that went into the log
	passwordOf map[string]string
	// driven counts the commands that are seeing it through. They report progress, so the queue waits.
	driven atomic.Int32
	// moved is what the moves of this process have to remember.
	moved mover.Record
	// harm is what those moves could not prevent, until a command has said it.
	harm []string
}

// New makes an operator that does nothing until Watch, or until a proposal is carried out.
func New(config Config, activity Activity) *Operator {
	o := &Operator{
		Config: config, activity: activity, states: map[stateKey]*clusterState{},
		leases:   config.Runner.NamespaceLeases(state.SystemRedis, 2*time.Second),
		original: kube.NewDetector(config.Client, kube.Signs{Lease: originalLease, Deployment: "app=redis-operator"}),
	}
	config.Workers.GoSupport("redis operator connections", func(ctx context.Context) {
		<-ctx.Done()
		o.mu.Lock()
		defer o.mu.Unlock()
		for _, c := range o.states {
			c.nodes.Close()
		}
	})
	return o
}

func (o *Operator) stateOf(key stateKey, workloads []string) *clusterState {
	o.mu.Lock()
	defer o.mu.Unlock()
	c := o.states[key]
	if c == nil || !slices.Equal(c.workloads, workloads) {
		if c != nil {
			c.nodes.Close()
		}
		c = &clusterState{nodes: pool.New(o.Finder.Config(key.Namespace, workloads...)), workloads: workloads, found: time.Now(), passwordOf: map[string]string{}}
		o.states[key] = c
	}
	return c
}

// drop forgets a Redis, or says when to try again. A command may be at work on it, and
// closing that one's connections would leave slots open.
func (o *Operator) drop(key stateKey) (again time.Duration) {
	o.mu.Lock()
	defer o.mu.Unlock()
	c := o.states[key]
	if c == nil {
		return 0
	}
	if !c.TryLock() {
		return time.Second
	}
	defer c.Unlock()
	c.nodes.Close()
	delete(o.states, key)
	return 0
}

// Resources are the cached Redis resources, with no spec but the mode.
func (o *Operator) Resources() *kube.Informer[*unstructured.Unstructured] {
	return o.Cache.Custom(servedAt, func(object *unstructured.Unstructured) *unstructured.Unstructured {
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
	if doing == "" || !o.leases.Taken(ctx, name.Namespace) {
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

// Watch starts the reconcilers. The policy decides, at each reconcile, what they may touch.
func (o *Operator) Watch() {
	resources, sets := o.Resources(), o.Cache.StatefulSets()
	queue := worker.NewQueue(o.Workers, "redis resources", workers, o.reconcile)
	healing := worker.NewQueue(o.Workers, "redis healing", workers, o.heal)
	resources.OnChange(func(before, after *unstructured.Unstructured) { queue.Add(kube.NameOf(cmp.Or(after, before))) })
	sets.OnChange(func(before, after *appsv1.StatefulSet) {
		set := cmp.Or(after, before)
		if owner := metav1.GetControllerOf(set); owner != nil && owner.APIVersion == APIVersion {
			queue.Add(state.Name{Namespace: set.Namespace, Name: owner.Name})
		} else if set.Annotations[healAnnotation] == "true" {
			healing.Add(kube.NameOf(set))
		}
	})
	o.Cache.Pods().OnChange(func(before, after *corev1.Pod) {
		if pod := cmp.Or(after, before); pod.Labels[pods.ResourceLabel] != "" {
			queue.Add(state.Name{Namespace: pod.Namespace, Name: pod.Labels[pods.ResourceLabel]})
		}
	})
	review := func() {
		o.Store.SetMode(state.Mode{System: state.SystemRedis, Reconciling: o.Policy.ReconcilesOptedIn(state.SystemRedis)})
		for _, object := range resources.List("") {
			queue.Add(kube.NameOf(object))
		}
		for _, set := range sets.List("") {
			if set.Annotations[healAnnotation] == "true" {
				healing.Add(kube.NameOf(set))
			}
		}
	}
	o.Policy.OnChange(review)
	review()
}

// defersToOperator returns why the work is another operator's, or "".
func (o *Operator) defersToOperator(ctx context.Context) (string, error) {
	owns, err := o.Client.OwnsCRD(ctx, servedAt.GroupResource())
	if err != nil {
		return "", err
	}
	if o.Finder.Off() {
		return "", podclient.ErrDialOff
	}
	if owns {
		return "", nil
	}
	if !o.Policy.Manages(state.SystemRedis) {
		return "the Redis CRD did not come from `ballast install`, or may not be read, so another operator may be at work; pass --manage redis if none is", nil
	}
	presence, err := o.original.Presence(ctx)
	if err == nil && presence == kube.OperatorRunning {
		return "redis-operator is running", nil
	}
	return "", err
}

func confirmedID(object metav1.Object) confirmed.ID {
	return confirmed.Of(object.GetUID(), strconv.AppendInt(nil, object.GetGeneration(), 10))
}

func (o *Operator) reconcile(ctx context.Context, name state.Name) (time.Duration, error) {
	object, found := o.Resources().Get(name.Namespace, name.Name)
	optedIn := o.Policy.ReconcilesOptedIn(state.SystemRedis)
	if !found || o.Finder.Off() || !o.Policy.Writes() || !optedIn && !o.Confirmed.Here(confirmedID(object)) {
		return o.drop(stateKey{Name: name}), nil
	}
	if o.begin(name, nil, nil).driven.Load() > 0 {
		return time.Second, nil
	}
	why, err := o.defersToOperator(ctx)
	if err != nil {
		return 0, err
	}
	mode := state.Mode{System: state.SystemRedis, Reconciling: optedIn}
	if why != "" {
		mode.Operator = "redis-operator"
	}
	o.Store.SetMode(mode)
	if why != "" {
		return time.Minute, nil
	}
	allowed := func(live metav1.Object) bool { return optedIn || o.Confirmed.Here(confirmedID(live)) }
	v, err := o.advance(ctx, name, allowed, func(state.Progress) {})
	switch {
	case errors.Is(err, errGone) || errors.Is(err, errEdited):
		return 0, nil
	case isHeld(err):
		return time.Second, nil
	case err != nil:
		return 0, err
	case v.done():
		o.Confirmed.Remove(confirmedID(object))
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
	return o.leases.Do(ctx, namespace, func(ctx context.Context) error {
		locks, err := o.Runner.TryLock(ctx, namespace, workloads, purpose)
		if err != nil {
			return err
		}
		defer locks.Release()
		ctx, stop := locks.Bind(ctx)
		defer stop()
		journals, err := o.Runner.List(ctx, namespace)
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

// take carries out a step under the lock in the nodes. options.Stop must close when ctx ends,
// so that a move finishes its open slots within the grace period.
func (o *Operator) take(ctx context.Context, name state.Name, c *clusterState, cluster *topology.Cluster, step admin.Step, doing string, locks runner.Locks, options mover.Options) error {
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
		o.activity(name.Namespace, c.workloads, doing, p.Moving)
		if options.Progress != nil {
			options.Progress(p)
		}
	}
	session.GivingUp = func(ctx context.Context, slots topology.Slots) error { return o.RecordLoss(ctx, name, slots) }
	session.Record = &c.moved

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

func (o *Operator) record(name state.Name, c *clusterState, text string) {
	if text == c.recorded {
		return
	}
	c.recorded = text
	o.Log.Info("redis step", "namespace", name.Namespace, "object", name.Name, "detail", text)
	o.Store.Record(state.Event{Time: time.Now(), Namespace: name.Namespace, Workload: c.workloads[0], System: state.SystemRedis, Object: name.Name, Text: text, Logged: true})
}
