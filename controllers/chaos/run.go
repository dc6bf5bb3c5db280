package chaos

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/ballast-ops/ballast/controllers/chaos/spec"
	"github.com/ballast-ops/ballast/controllers/workload/fault"
	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/internal/worker"
)

const (
	// stallTimeout is how long an experiment may wait or fail before apply gives it up.
	stallTimeout = 45 * time.Second
	// watcherTimeout is how long --detach waits for a lasting reconciler to show itself.
	watcherTimeout = 1500 * time.Millisecond
)

// store creates a draft, or replaces the spec of its Schedule.
func (a *resources) store(ctx context.Context, d *draft, dryRun []string) (*object, error) {
	wanted, err := encode(d.kind, d.meta, d.body())
	if err != nil {
		return nil, err
	}
	api := a.resource(d.ref())
	var stored *unstructured.Unstructured
	if d.existing == nil {
		stored, err = api.Create(ctx, wanted, metav1.CreateOptions{DryRun: dryRun, FieldValidation: metav1.FieldValidationStrict})
	} else if stored, err = api.Get(ctx, d.meta.Name, metav1.GetOptions{}); err == nil {
		stored.Object["spec"] = wanted.Object["spec"]
		stored.SetAnnotations(wanted.GetAnnotations())
		stored.SetLabels(wanted.GetLabels())
		stored, err = api.Update(ctx, stored, metav1.UpdateOptions{DryRun: dryRun, FieldValidation: metav1.FieldValidationStrict})
	}
	if err != nil {
		return nil, err
	}
	return decode(stored)
}

// storeAll stores every draft or, as far as it can, none.
func (a *resources) storeAll(ctx context.Context, drafts []*draft) ([]*object, error) {
	var objects, created []*object
	for _, d := range drafts {
		o, err := d.existing, error(nil)
		if o == nil || d.kind == spec.KindSchedule {
			o, err = a.store(ctx, d, nil)
		}
		if err == nil {
			objects = append(objects, o)
			if d.existing == nil {
				created = append(created, o)
			}
			continue
		}
		cleanUp, cancel := context.WithTimeout(context.WithoutCancel(ctx), 4*time.Second)
		defer cancel()
		err = d.wrap(err)
		if unknown := kube.IsTransient(err) || ctx.Err() != nil; unknown && d.existing == nil {
			if o, readErr := a.get(cleanUp, d.ref()); readErr == nil && o.Annotations[askedByAnnotation] == kube.Person() {
				created = append(created, o)
			} else if !apierrors.IsNotFound(readErr) {
				err = fmt.Errorf("%w; it may have been created, so look with %s", err, state.Ballast("get chaos").In(d.ref().Namespace).Hint())
			}
		}
		for _, o := range created {
			if removeErr := a.remove(cleanUp, o); removeErr != nil {
				err = fmt.Errorf("%w; %s was created and could not be removed, so run %s", err, o.ref(), recoverHint(o.ref(), "--delete"))
			}
		}
		return nil, err
	}
	return objects, nil
}

// run stores the drafts and stays with them while they last. If it is stopped, it recovers them.
func (c *Applier) run(ctx context.Context, drafts []*draft, detach bool, report func(state.Progress)) (state.Outcome, error) {
	reconciler := c.reconciler()
	objects, err := c.api.storeAll(ctx, drafts)
	if err != nil {
		return state.Outcome{}, err
	}
	for _, o := range objects {
		c.Confirmed.Add(o.confirmedID())
		reconciler.work.Add(o.ref())
	}
	what := namesOf(objects)
	message, err := c.follow(ctx, objects, detach, report)
	r := c.recoverer.newRecovery(report)
	if err == nil && !detach {
		err = r.readBack(ctx, objects)
	}
	if err == nil {
		return state.Outcome{Message: what + message}, nil
	} else if errors.Is(err, errNotBack) {
		return state.Outcome{}, fmt.Errorf("%s: %w", what, err)
	} else if errors.Is(err, state.ErrDetached) {
		return state.Outcome{Message: fmt.Sprintf("%s left running; end %s with `%s`", what, state.ByNumber(len(objects), "it", "them"), recoverCommands(objects))}, nil
	}
	cleanUp, cancel := c.Injector.CleanUpContext(ctx)
	defer cancel()
	if recoverErr := r.stopObjects(cleanUp, objects, false); fault.IsNotStarted(recoverErr) {
		return state.Outcome{}, fmt.Errorf("%w; `%s` waits for it again", recoverErr, recoverCommands(objects))
	} else if recoverErr != nil {
		return state.Outcome{}, fmt.Errorf("%w, and %s may still be in force: %w; run `%s`", err, what, recoverErr, recoverCommands(objects))
	}
	if errors.Is(err, state.ErrStoppedByUser) || c.Workers.Context().Err() != nil {
		return r.outcome(what + " recovered"), nil
	}
	return state.Outcome{}, fmt.Errorf("%w; %s %s stopped and nothing is left in force", err, what, state.ByNumber(len(objects), "is", "are"))
}

// namesOf adds the namespaces where they differ.
func namesOf(objects []*object) string {
	spread := slices.ContainsFunc(objects, func(o *object) bool { return o.Namespace != objects[0].Namespace })
	names := make([]string, len(objects))
	for i, o := range objects {
		names[i] = o.ref().String()
		if spread {
			names[i] += " in " + o.Namespace
		}
	}
	return state.JoinMax(names, 3)
}

var errNotBack = errors.New("it has ended, but its pods are not back")

// readBack checks the pods of finished pod-failures. The records do not vouch for those where Chaos
// Mesh wrote them, or where the experiment was deleted.
func (r *recovery) readBack(ctx context.Context, objects []*object) error {
	ctx, cancel := withDefaultTimeout(ctx, restartTimeout)
	defer cancel()
	for _, o := range objects {
		e, err := o.experiment()
		if err != nil || e.Action() != spec.PodFailure {
			continue
		}
		if latest, err := r.api.get(ctx, o.ref()); err == nil && latest.chosenByUs() {
			continue
		}
		for namespace, names := range e.Common().Selector.Pods {
			for _, name := range names {
				injection := fault.Injection{Owner: o.owner(), Target: fault.Target{Namespace: namespace, Pod: name}}
				err := r.repeat(ctx, func() error {
					_, err := r.Injector.Recover(ctx, injection)
					if err == nil {
						err = r.Injector.CheckRestarted(ctx, injection.Target)
					}
					return err
				})
				if err != nil {
					return fmt.Errorf("%w: %w", errNotBack, err)
				}
			}
		}
	}
	return nil
}

// follow waits on the rows, and gives the rest of a sentence that begins with their names.
func (c *Applier) follow(ctx context.Context, objects []*object, detach bool, report func(state.Progress)) (string, error) {
	store := c.Store
	changes, unsubscribe := store.Subscribe()
	defer unsubscribe()
	seen, started, healthyAt := map[string]bool{}, time.Now(), time.Now()
	for {
		var rows []state.Experiment
		complete := true
		for _, o := range objects {
			row, found := store.Chaos.Get(string(o.UID))
			if found {
				rows, seen[row.UID] = append(rows, row), true
			}
			complete = complete && seen[string(o.UID)]
		}
		progress, stalled, err := assess(rows)
		report(progress)
		if stalled == nil && complete || store.Status().Link.State != state.Online {
			healthyAt = time.Now()
		}
		all := func(test func(state.Experiment) bool) bool {
			return complete && !slices.ContainsFunc(rows, func(row state.Experiment) bool { return !test(row) })
		}
		switch {
		case err != nil:
			return "", err
		case time.Since(healthyAt) > stallTimeout:
			return "", errors.Join(errors.New("it made no progress in "+state.FormatDuration(stallTimeout)), stalled)
		case all(state.Experiment.Over):
			return ending(rows)
		case detach && all(func(row state.Experiment) bool { return row.Over() || row.State == state.ChaosActive || row.Cron != "" }):
			operator, _ := c.mesh.defersToOperator(ctx, objects[0].Namespace) // if it cannot be told, warn
			if operator != "" || all(func(row state.Experiment) bool { return row.Over() || row.Watcher != "" }) {
				return " left in place, for another reconciler to end", nil
			} else if time.Since(started) > watcherTimeout {
				if slices.ContainsFunc(rows, func(row state.Experiment) bool { return row.Cron != "" }) {
					return " stored. Warning: no other reconciler is there, so " + state.ByNumber(len(objects), "it has", "a Schedule has") + " no runs until " + state.Ballast("--no-ui").In(objects[0].Namespace).Hint() + " starts", nil
				}
				if len(objects) > 1 {
					return fmt.Sprintf(" left in place until their deadlines, with no other reconciler to close their records; `%s` ends them and does that", recoverCommands(objects)), nil
				}
				return fmt.Sprintf(" left in place until its deadline, with no other reconciler to close its records; `%s` ends it and does that", recoverCommands(objects)), nil
			}
		}
		select {
		case <-changes:
			_ = worker.Sleep(ctx, 10*time.Millisecond)
		case <-time.After(time.Second):
		case <-ctx.Done():
			return "", context.Cause(ctx)
		}
	}
}

// assess gives the progress, why it is stalled if it is, and an error if it cannot succeed.
func assess(rows []state.Experiment) (progress state.Progress, stalled, failed error) {
	progress.Unit = "injected"
	var words []string
	for _, row := range rows {
		progress.Done, progress.Total = progress.Done+int64(row.Injected()), progress.Total+int64(len(row.Records))
		if row.InForce && !row.Deadline.IsZero() {
			progress.Left = max(progress.Left, time.Until(row.Deadline).Round(time.Second))
		}
		words = append(words, string(row.State))
		if row.State == state.ChaosStuck || (row.State == state.ChaosRecovering || row.State == state.ChaosActive) && row.Reason != "" {
			words[len(words)-1] += ": " + row.Reason
		}
		if slices.ContainsFunc(row.Records, func(r state.Record) bool { return r.GaveUp }) {
			failed = fmt.Errorf("%s failed on %s", row.Action, row.Reason)
		} else if row.State == state.ChaosStuck || row.State == state.ChaosWaiting {
			stalled = errors.New(row.Reason)
		}
	}
	progress.Detail = strings.Join(lo.Uniq(words), ", ")
	return progress, stalled, failed
}

func ending(rows []state.Experiment) (string, error) {
	if len(rows) == 0 {
		return " was deleted", nil
	}
	injected, recovered, early := 0, 0, false
	var lost []string
	for _, row := range rows {
		var missed []string
		for _, r := range row.Records {
			if r.InjectedCount == 0 || r.Unconfirmed {
				missed = append(missed, r.ID)
			} else if r.EndedEarly {
				lost = append(lost, r.ID)
			} else {
				injected, recovered = injected+1, recovered+min(r.RecoveredCount, 1)
			}
		}
		finished, nowhere := row.State == state.ChaosFinished, len(missed) == len(row.Records)
		switch early = early || !finished; {
		case row.Cron != "":
		case finished && nowhere:
			return "", fmt.Errorf("%s reached its deadline before anything was injected: %s", row.Ref(), cmp.Or(row.Reason, "no target showed the fault in time; give it a longer duration"))
		case finished && len(missed) > 0:
			return "", fmt.Errorf("%s reached its deadline before its fault showed on %s; give it a longer duration", row.Ref(), state.JoinMax(missed, 5))
		case nowhere:
			return "", fmt.Errorf("%s was stopped before anything was injected", row.Ref())
		}
	}
	switch {
	case early && len(lost) > 0:
		return " stopped; " + endedEarlyOn(lost), nil
	case len(lost) > 0:
		return fmt.Sprintf(" finished: %d of %s injected and recovered; %s", injected, state.Count(injected+len(lost), "target"), endedEarlyOn(lost)), nil
	case early:
		return " recovered", nil
	case recovered == 0:
		return " finished: " + state.Count(injected, "target") + " hit", nil
	}
	return " finished: " + state.Count(injected, "target") + " injected and recovered", nil
}
