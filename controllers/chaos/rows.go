package chaos

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"

	"github.com/ballast-ops/ballast/controllers/chaos/spec"
	"github.com/ballast-ops/ballast/controllers/workload/fault"
	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/internal/worker"
)

// recordsOnTimeline keeps one wide experiment from pushing all else off it.
const recordsOnTimeline = 10

// lister keeps a row for each experiment and Schedule.
type lister struct {
	*Config
	informers
}

func (l *lister) start() {
	rows := worker.NewQueue(l.Workers, "chaos rows", 1, l.publish)
	l.notify(rows)
	l.pods.OnChange(func(before, after *corev1.Pod) {
		// A row notes a target that is gone, replaced, still Ready while paused, or slow to start again.
		if before != nil && (after == nil || len(faultsOn(before)) > 0) || before == nil && l.pods.Live(after.Namespace) {
			for _, row := range l.Store.Chaos.Of(l.groupOf(cmp.Or(after, before))) {
				rows.AddAfter(row.Ref(), 200*time.Millisecond)
			}
		}
	})
}

func (l *lister) publish(_ context.Context, ref state.Ref) (time.Duration, error) {
	set := ref.Namespace + "/" + ref.String()
	stored, found := l.byKind[ref.Kind].View().Get(ref.Namespace, ref.Name)
	if !found {
		l.Store.Chaos.Replace(set)
		return 0, nil
	}
	o, err := decode(stored)
	if err != nil {
		l.Store.Chaos.Replace(set, state.Experiment{
			UID: string(stored.GetUID()), Namespace: ref.Namespace, Kind: stored.GetKind(), Name: ref.Name, Records: []state.Record{},
			State: state.ChaosStuck, Reason: clip(err.Error()), Created: stored.GetCreationTimestamp().Time,
		})
		return 0, nil
	}
	now := time.Now()
	row := rowOf(o, now)
	if row.State == state.ChaosRecovering && !l.byKind[ref.Kind].Live(ref.Namespace) {
		row.Reason = "due to end; whether it has is not known until the link is back"
	}
	l.addTargets(o, &row)
	l.Store.Chaos.Replace(set, row)
	l.recordEvents(o, row)
	if !row.NextRun.IsZero() {
		return time.Until(row.NextRun) + time.Millisecond, nil
	}
	return time.Until(row.Deadline) + time.Millisecond, nil
}

func rowOf(o *object, now time.Time) state.Experiment {
	row := state.Experiment{
		UID: string(o.UID), Namespace: o.Namespace, Kind: o.Kind, Name: o.Name, Action: clip(o.action()),
		DesiredPhase: clip(o.Status.Experiment.DesiredPhase), Records: make([]state.Record, len(o.records())),
		Created: o.CreationTimestamp.Time, AskedBy: clip(o.Annotations[askedByAnnotation]), InForce: o.inForce(),
		Watcher: clip(o.Annotations[watcherAnnotation]),
	}
	if o.DeletionTimestamp != nil {
		row.DeletedAt = o.DeletionTimestamp.Time
	}
	if o.Kind == spec.KindSchedule {
		describeSchedule(o, &row, now)
		return row
	}
	if !o.oneShot() && (o.brief.Duration != "" || o.chosenByUs()) {
		row.Deadline = o.deadline()
	}
	for i, r := range o.records() {
		events := slices.Clone(r.Events)
		for j, event := range events {
			events[j].Type, events[j].Operation, events[j].Message = clip(event.Type), clip(event.Operation), clip(event.Message)
		}
		record := state.Record{ID: clip(r.ID), Phase: clip(r.Phase), InjectedCount: r.InjectedCount, RecoveredCount: r.RecoveredCount, Events: events}
		switch target := o.targets.Records[r.key()]; {
		case target.GaveUp != "":
			record.Note, record.GaveUp = "gave up", true
		case target.Unconfirmed:
			record.Note, record.Unconfirmed = "never seen to take effect", true
		case target.Lost != "":
			record.Note, record.EndedEarly = clip(target.Lost), true
		}
		row.Records[i] = record
	}
	row.State, row.Reason = summarise(o, now)
	row.Reason = clip(row.Reason)
	return row
}

func describeSchedule(o *object, row *state.Experiment, now time.Time) {
	row.State, row.Cron = state.ChaosScheduled, clip(o.brief.Schedule)
	if o.paused() {
		row.State = state.ChaosPaused
	} else if ticks, err := spec.ParseCron(o.brief.Schedule); err == nil {
		_, row.NextRun = spec.LatestTick(ticks, o.lastRun(), now)
	}
	if _, err := o.schedule(); err != nil && o.Status.Time == nil {
		row.Reason = clip(err.Error())
	}
}

// summarise judges from the desired phase, the records and their counts. Conditions lag.
func summarise(o *object, now time.Time) (word state.ChaosState, reason string) {
	desired, why := o.desire(now)
	if why == "TimeUp" && o.brief.Duration == "" && !o.chosenByUs() && !o.paused() {
		desired = state.DesireRun // Chaos Mesh has no default deadline
	}
	var failing, gaveUp string
	allInjected := true
	for _, r := range o.records() {
		cause := o.targets.Records[r.key()].GaveUp
		last := cmp.Or(r.Events[max(0, len(r.Events)-1):]...)
		if cause != "" {
			gaveUp = cmp.Or(gaveUp, r.ID+": "+cmp.Or(last.Message, cause))
			continue
		}
		allInjected = allInjected && r.Phase == state.Injected
		if last.Type == "Failed" && operationFor(r.Phase, desired) == last.Operation {
			failing = cmp.Or(failing, r.ID+": "+last.Message)
		}
	}
	if o.edited() {
		reason = "its spec was edited, which stops it; delete it and apply it again"
	}
	switch stopping := desired == state.DesireStop; {
	case failing != "":
		return state.ChaosStuck, failing
	case o.DeletionTimestamp != nil:
		return state.ChaosDeleting, "finalizers: " + strings.Join(o.Finalizers, ", ")
	case o.inForce() && stopping:
		return state.ChaosRecovering, reason
	case o.inForce() && (allInjected || gaveUp != ""):
		return state.ChaosActive, gaveUp
	case o.inForce():
		return state.ChaosInjecting, ""
	case gaveUp != "":
		return state.ChaosFailed, gaveUp
	case stopping && (o.paused() || why == "Paused"):
		return state.ChaosRecovered, reason
	case stopping || o.over(now) && why != "TimeUp":
		return state.ChaosFinished, o.selectionReason()
	case o.needsDaemon():
		return state.ChaosWaiting, errNeedsDaemon.Error()
	}
	switch {
	case o.selectionReason() != "":
		return state.ChaosWaiting, o.selectionReason()
	case o.Status.Experiment.DesiredPhase != "" && !o.chosenByUs():
		return state.ChaosWaiting, "Chaos Mesh has injected nothing yet; the experiment's Events say why"
	case o.leftToAsker():
		return state.ChaosWaiting, "only the ballast that created it injects it; if that has ended, apply it again"
	}
	return state.ChaosWaiting, "no reconciler has taken it up"
}

// addTargets ties a row to its workloads, and says what has become of each target.
func (l *lister) addTargets(o *object, row *state.Experiment) {
	old, _ := l.Store.Chaos.Get(row.UID)
	// A killed pod is away for a moment, and its workload must not be forgotten meanwhile.
	touches := lo.SliceToMap(old.Touches, func(group state.Name) (state.Name, bool) { return group, true })
	row.Touches = slices.Clone(old.Touches)
	for i, r := range o.records() {
		target := o.injection(r).Target
		pod, found := l.pods.View().Get(target.Namespace, target.Pod)
		if found && !touches[l.groupOf(pod)] {
			touches[l.groupOf(pod)], row.Touches = true, append(row.Touches, l.groupOf(pod))
		}
		begun := r.Phase != state.NotInjected && (r.Phase != applying || time.Now().After(o.deadline()))
		// Chaos Mesh's records keep no trace of it, so the row remembers.
		if !o.chosenByUs() && r.Phase != state.Injected && i < len(old.Records) && old.Records[i].EndedEarly && old.Records[i].InjectedCount == r.InjectedCount {
			row.Records[i].Note, row.Records[i].EndedEarly = old.Records[i].Note, true
		}
		if !begun || row.Records[i].GaveUp || row.Records[i].EndedEarly || o.oneShot() || !o.hitsPods() || !l.pods.Live(target.Namespace) {
			continue
		}
		if !found {
			pod = nil
		}
		switch loss := o.podLoss(r, pod); {
		case loss != "":
			row.Records[i].Note, row.Records[i].EndedEarly = loss, r.Phase == state.Injected
		case o.action() == spec.PodFailure:
			row.Records[i].Note, row.Records[i].Restored = noteOnPause(pod)
			if _, restarting := fault.RestartingOf(pod); restarting && row.State == state.ChaosRecovering {
				row.Reason = cmp.Or(row.Reason, pod.Name+": "+row.Records[i].Note)
			}
		}
	}
	for _, r := range row.Records {
		if r.EndedEarly && row.Reason == "" {
			row.Reason = r.ID + ": " + r.Note
		}
	}
}

func noteOnPause(pod *corev1.Pod) (_ string, restored bool) {
	_, paused := fault.PauseOf(pod)
	note, restarting := fault.RestartingOf(pod)
	switch status := clip(kube.PodStatus(pod)); {
	case paused && kube.PodReady(pod):
		return "paused, yet still Ready", false
	case paused:
		return "", false
	case restarting && note.Crash(pod) != "":
		return clip(note.Crash(pod)) + "; now " + status, false
	case status != string(corev1.PodRunning):
		return "not started again: " + status, false
	case restarting && !kube.PodReady(pod):
		return "starting again", false
	}
	return "images restored", true
}

func (l *lister) recordEvents(o *object, row state.Experiment) {
	record := func(id string, at time.Time, text string, alarming bool) {
		event := state.Event{ID: row.UID + id, Time: at, Namespace: row.Namespace, System: state.SystemChaos, Object: o.ref().String(), Text: text, Alarming: alarming}
		if len(row.Touches) > 0 {
			event.Workload = row.Touches[0].Name
		}
		l.Store.Record(event)
	}
	if row.AskedBy != "" {
		record("/asked", row.Created, fmt.Sprintf("%s asked: %s", row.AskedBy, row.Action), false)
	}
	stamp, person, _ := strings.Cut(o.Annotations[recoveredByAnnotation], " ")
	if at, err := time.Parse(time.RFC3339, stamp); err == nil {
		record("/recover/"+stamp, at, clip(person)+" asked: recover", false)
	}
	for _, r := range row.Records[:min(len(row.Records), recordsOnTimeline)] {
		target := strings.TrimPrefix(r.ID, row.Namespace+"/")
		for _, event := range r.Events[max(0, len(r.Events)-10):] {
			text := fmt.Sprintf("fault applied: %s on %s", row.Action, target)
			if event.Type == "Failed" {
				text = fmt.Sprintf("%s failed on %s: %s", strings.ToLower(event.Operation), target, event.Message)
			} else if event.Operation == opRecover && r.EndedEarly {
				text = fmt.Sprintf("fault had ended early: %s on %s: %s", row.Action, target, r.Note)
			} else if event.Operation == opRecover {
				text = fmt.Sprintf("fault recovered: %s on %s", row.Action, target)
			}
			record(fmt.Sprint(r.ID, event.Operation, event.Timestamp.UnixMilli()), event.Timestamp, text, event.Type == "Failed")
		}
	}
}

// groupOf gives a pod outside any workload a group of its own, which has no Overview line.
func (l *lister) groupOf(pod *corev1.Pod) state.Name {
	if workload := l.WorkloadOf(pod); workload != "" {
		return state.Name{Namespace: pod.Namespace, Name: workload}
	}
	return state.Name{Namespace: pod.Namespace, Name: "pod/" + pod.Name}
}
