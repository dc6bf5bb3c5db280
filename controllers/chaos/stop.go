package chaos

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/ballast-ops/ballast/controllers/chaos/spec"
	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/internal/worker"
)

// meshTimeout is how long a stop waits for Chaos Mesh to record what ballast has already read back.
const meshTimeout = 10 * time.Second

var errCanInject = errors.New("can still inject")

// stopper ends one experiment, Schedule or Workflow. It needs no Lease and no informer: recovering
// twice does no harm, and every write of records is guarded by its version.
type stopper struct {
	*recovery
	order recoverOrder
	began time.Time
	// found is true once the object has been seen, and deleted once its deletion was accepted.
	found, deleted bool
	// refused is why unstopped, the object or its parent, could not be changed, if trying again will not help.
	refused   error
	unstopped state.Ref
}

// round is repeated until it is nil.
func (p *stopper) round(ctx context.Context) error {
	o, err := p.api.get(ctx, p.order.Target)
	if err != nil || o.UID != p.order.UID {
		return kube.IgnoreNotFound(err)
	}
	p.found = true
	p.noteLost(o)
	needed, err := p.mesh.mustStop(ctx, o)
	if err == nil && needed {
		err = p.stop(ctx, o)
	}
	if err != nil || !p.order.Delete && !p.deleted {
		return err
	}
	if !p.deleted {
		if err := p.delete(ctx, o); err != nil {
			return err
		}
	}
	if o.DeletionTimestamp != nil && time.Since(p.began) > meshTimeout {
		p.note("%s can inject no more, but its deletion waits for finalizer %s.", o.ref(), strings.Join(o.Finalizers, ", "))
		return nil
	}
	return worker.Waiting("waiting for its deletion to finish")
}

func (p *stopper) delete(ctx context.Context, o *object) error {
	err := p.api.remove(ctx, o)
	p.deleted = err == nil
	return err
}

// stop undoes what it can even where the object cannot be changed: the pods come first.
func (p *stopper) stop(ctx context.Context, o *object) error {
	var children []*object
	if o.Kind == spec.KindSchedule {
		var err error
		if children, err = p.api.childrenOf(ctx, o); err != nil {
			return err
		}
	}
	// Chaos Mesh copies a Schedule's pause to its children, which fires a dormant kill, and answers a
	// deleted child with a run that was due. Sent at once, neither can happen.
	var dormant errgroup.Group
	for _, child := range children {
		dormant.Go(func() error {
			if only, err := p.mesh.onlyDeletionStops(ctx, child); err != nil || !only {
				return err
			}
			return p.api.remove(ctx, child)
		})
	}
	held, holdErr := p.hold(ctx, o)
	if holdErr = cmp.Or(holdErr, dormant.Wait()); holdErr != nil && p.refused == nil && !apierrors.IsForbidden(holdErr) {
		return holdErr
	}
	var err error
	switch {
	case o.Kind == spec.KindSchedule:
		// A child may have begun since they were listed.
		if children, err = p.api.childrenOf(ctx, o); err == nil {
			err = worker.Terminal(p.stopObjects(ctx, children, p.deleted))
		}
	case o.Kind == kindWorkflow:
		err = p.awaitWorkflow(ctx, held, holdErr == nil && !p.deleted)
	case o.chosenByUs():
		err = p.recoverRecords(ctx, held)
	default:
		err = p.recoverForMesh(ctx, held, holdErr == nil)
	}
	// Where its children say only that this object could not be stopped, once is enough.
	if holdErr == nil || err != nil && !errors.Is(err, errCanInject) {
		return err
	}
	// Chaos Mesh never applies a record that reads Injected, so such an experiment is spent.
	spent := len(o.records()) > 0 && !slices.ContainsFunc(o.records(), func(r record) bool { return r.Phase != state.Injected })
	if webhookIsDown(holdErr) && spent && p.unstopped == o.ref() {
		p.note("%s could not be paused, so its records are out of date: %s.", o.ref(), describeRefusal(holdErr))
		return nil
	}
	ref, who := cmp.Or(p.unstopped, o.ref()), "it"
	if ref != o.ref() {
		who = ref.String()
	}
	return worker.Terminalf("%s %w: %s; %s stops it all the same", who, errCanInject, describeRefusal(holdErr), recoverHint(ref, "--delete"))
}

// hold keeps an object from injecting anything more, and gives it as it then is.
func (p *stopper) hold(ctx context.Context, o *object) (*object, error) {
	if p.refused != nil {
		return o, p.refused
	}
	if err := p.holdParent(ctx, o); err != nil {
		return o, err
	}
	onlyDeletion, err := p.mesh.onlyDeletionStops(ctx, o)
	switch {
	case err != nil || o.DeletionTimestamp != nil:
		return o, err
	case onlyDeletion:
		return o, p.delete(ctx, o)
	}
	held, err := p.api.markStopped(ctx, o)
	if err == nil {
		return held, nil
	}
	if !isRefusal(err) {
		return o, err
	}
	// No webhook of Chaos Mesh covers a deletion.
	if p.order.Delete && p.delete(ctx, o) == nil {
		return o, nil
	}
	p.refused, p.unstopped = err, o.ref()
	return o, err
}

func (p *stopper) holdParent(ctx context.Context, o *object) error {
	parent, err := p.api.meshParentOf(ctx, o)
	if parent == nil {
		return err
	}
	if _, err = p.api.markStopped(ctx, parent); isRefusal(err) {
		if _, deleting := p.deleting.Load(parent.ref()); deleting {
			return nil
		}
		p.refused, p.unstopped = err, parent.ref()
	}
	return err
}

func isRefusal(err error) bool { return webhookIsDown(err) || apierrors.IsForbidden(err) }

// markStopped pauses an experiment or a Schedule, or aborts a Workflow.
func (a *resources) markStopped(ctx context.Context, o *object) (*object, error) {
	marks := map[string]string{pauseAnnotation: "true", byScheduleAnnotation: "false"}
	if o.Kind == kindWorkflow {
		marks = map[string]string{abortAnnotation: "true"}
	} else if o.oneShot() {
		marks[calledOffAnnotation] = "true"
	}
	for key, value := range marks {
		if key != byScheduleAnnotation && o.Annotations[key] != value {
			marks[recoveredByAnnotation] = time.Now().UTC().Format(time.RFC3339Nano) + " " + kube.Person()
			return a.annotate(ctx, o, marks)
		}
	}
	return o, nil
}

// recoverForMesh makes one round over an experiment whose records, if it has any, are Chaos Mesh's.
// told is false if the experiment could not be changed.
func (p *stopper) recoverForMesh(ctx context.Context, o *object, told bool) error {
	operator, err := p.mesh.defersToOperator(ctx, o.Namespace)
	restorable := o.action() == spec.PodFailure && o.brief.RemoteCluster == ""
	switch {
	case err != nil:
		return err
	case operator == "" && !o.inForce():
		return nil
	case operator == "" && spec.CarriesOut(o.Kind) && o.brief.RemoteCluster == "":
		return p.recoverRecords(ctx, o)
	case restorable:
		// Its controller may be down or slow, and the images that it saved are on the pods.
		if _, err := p.undoRecords(ctx, o); err != nil {
			return err
		}
	case o.inForce() && (operator == "" || !told):
		return worker.Terminalf("only Chaos Mesh can undo this %s, and %s; start its controller, or re-create the pods", o.Kind, whyNotMesh(p.refused))
	}
	// Until Chaos Mesh has stored the desired phase, it may be in the middle of injecting.
	recorded := !o.inForce() && (o.Status.Experiment.DesiredPhase == state.DesireStop || o.oneShot())
	switch {
	case recorded || !told:
	case time.Since(p.began) < meshTimeout || o.inForce() && !restorable:
		return worker.Waiting("waiting for %s to recover it; check that its controller runs", operator)
	case o.inForce():
		p.note("The pods of %s run again, but %s has not updated its records.", o.ref(), operator)
	}
	return nil
}

func whyNotMesh(refused error) string {
	if refused != nil {
		return describeRefusal(refused)
	}
	return "Chaos Mesh is not running"
}

// undoRecords tries each record that may have a fault once.
func (c *Recoverer) undoRecords(ctx context.Context, o *object) (map[string]result, error) {
	var mu sync.Mutex
	var group errgroup.Group
	group.SetLimit(attemptsAtOnce)
	results := map[string]result{}
	var failure error
	for _, r := range o.records() {
		// Chaos Mesh calls a pod recovered as soon as it has its images back.
		if r.Phase == state.NotInjected && (o.chosenByUs() || o.action() != spec.PodFailure || r.InjectedCount == 0) {
			continue
		}
		group.Go(func() error {
			undone, err := c.undo(ctx, o, r)
			mu.Lock()
			defer mu.Unlock()
			results[r.key()] = result{operation: opRecover, round: r.RecoveredCount, undone: undone, err: err, at: time.Now()}
			// An error that ends the rounds must wait for the records that can still succeed.
			if err != nil && (failure == nil || isFinal(failure) || worker.IsWaiting(failure) && !isFinal(err)) {
				failure = err
			}
			return nil
		})
	}
	return results, cmp.Or(group.Wait(), failure)
}

// recoverRecords makes one round over an experiment whose records ballast keeps.
func (p *stopper) recoverRecords(ctx context.Context, o *object) error {
	if t, found := p.trackers.Load(o.ref()); found {
		t.(*tracker).awaitIdle(ctx)
	}
	results, failure := p.undoRecords(ctx, o)
	next := advance(o, results, nil, time.Now())
	next.markLost(p.findLost(ctx, o, func(r record) bool { return !results[r.key()].undone }))
	p.noteLost(next.object)
	if next.changed() && p.refused == nil {
		_, err := p.api.patch(ctx, o, next.patch())
		if webhookIsDown(err) {
			p.note("The records of %s are out of date: %s.", o.ref(), describeRefusal(err))
		} else if err != nil && !apierrors.IsNotFound(err) {
			return err
		}
		p.api.announce(ctx, o, next.notices...)
	}
	if failure == nil {
		p.Confirmed.Remove(o.confirmedID())
	}
	return failure
}

// webhookIsDown is true of an answer from the API server, though its code is 500.
func webhookIsDown(err error) bool {
	return apierrors.IsInternalError(err) && strings.Contains(err.Error(), "failed calling webhook")
}

func describeRefusal(err error) string {
	if strings.HasSuffix(err.Error(), "is forbidden on cluster") {
		return "its selector names no namespace, so Chaos Mesh's webhook lets only a user with cluster-wide permissions pause it"
	}
	status := (*apierrors.StatusError)(nil)
	if !webhookIsDown(err) || !errors.As(err, &status) {
		return clip(err.Error())
	}
	_, rest, _ := strings.Cut(status.Error(), "failed calling webhook ")
	name, _, _ := strings.Cut(rest, ":")
	return fmt.Sprintf("admission webhook %s does not answer, as when Chaos Mesh's controller is down", clip(name))
}
