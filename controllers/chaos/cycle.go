package chaos

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"

	"github.com/ballast-ops/ballast/controllers/chaos/spec"
	"github.com/ballast-ops/ballast/controllers/workload/fault"
	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/internal/worker"
)

// A Wait phase is stored before each attempt, so that after a crash the record says that the
// fault may be in place.
const (
	applying   = state.NotInjected + "/Wait"
	recovering = state.Injected + "/Wait"

	opApply   = "Apply"
	opRecover = "Recover"

	eventsPerRecord = 100
	// eventsInAll keeps an experiment with many records well within the size of an object.
	eventsInAll = 3000
)

// operationFor is the truth table. Recover is safe on a half-applied fault, so a stop cleans up
// at once: it never injects in order to recover.
func operationFor(phase, desired string) string {
	switch {
	case desired == "":
		return ""
	case strings.HasPrefix(phase, state.NotInjected) && desired == state.DesireRun:
		return opApply
	case phase == state.NotInjected, phase == state.Injected && desired == state.DesireRun:
		return ""
	}
	return opRecover
}

// result is how one attempt on a record ended.
type result struct {
	operation string
	round     int
	err       error
	// undone is true when a Recover found something to undo.
	undone bool
	at     time.Time
}

// selection is a fresh choice of targets, or why none could be made.
type selection struct {
	records []record
	targets targets
	err     error
}

// notice is a Kubernetes Event to emit.
type notice struct{ reason, message string }

// step is the next stored state of an experiment.
type step struct {
	*object
	from    *object
	notices []notice
}

// advance works out the next state from finished attempts. chosen is nil unless targets were just sought.
func advance(o *object, results map[string]result, chosen *selection, now time.Time) step {
	next := *o
	next.Status.Experiment.Records, next.targets.Records = slices.Clone(o.records()), maps.Clone(o.targets.Records)
	next.Status.Instances = maps.Clone(o.Status.Instances)
	s := step{object: &next, from: o}

	desired, reason := o.desire(now)
	s.Status.Experiment.DesiredPhase = desired
	if desired != o.Status.Experiment.DesiredPhase && reason != "" {
		s.notices = append(s.notices, notice{reason, "desired phase is now " + desired})
	}
	unselected := o.selectionReason()
	if chosen != nil {
		unselected = ""
		if chosen.err != nil {
			unselected = clip(chosen.err.Error())
		} else {
			s.Status.Experiment.Records, s.targets = chosen.records, chosen.targets
		}
		if unselected != "" && unselected != o.selectionReason() {
			s.notices = append(s.notices, notice{"Failed", unselected})
		}
	}
	s.workRecords(results, desired)
	s.setConditions(unselected)
	s.setFinalizer()
	return s
}

func clip(text string) string { return fmt.Sprintf("%.500s", state.Sanitize(text)) }

func (s *step) workRecords(results map[string]result, desired string) {
	records, tally := s.records(), map[string][]string{}
	limit := max(2, min(eventsPerRecord, eventsInAll/max(len(records), 1)))
	for i := range records {
		r := &records[i]
		if outcome, ended := results[r.key()]; ended {
			if reason, detail := s.storeResult(r, outcome); reason != "" {
				tally[reason] = append(tally[reason], r.ID+detail)
			}
		}
		switch operation := operationFor(r.Phase, desired); {
		case operation == opApply && r.Phase == state.NotInjected && s.targets.Records[r.key()].GaveUp == "" && !s.needsDaemon():
			r.Phase = applying
		case operation == opRecover && r.Phase == state.Injected:
			r.Phase = recovering
		}
		r.Events = r.Events[max(0, len(r.Events)-limit):]
	}
	for _, reason := range slices.Sorted(maps.Keys(tally)) {
		s.notices = append(s.notices, notice{reason, s.action() + ": " + state.JoinMax(tally[reason], 5)})
	}
}

// operationOn also cleans up after a record that was given up half-way.
func (o *object) operationOn(r record) string {
	operation := operationFor(r.Phase, o.Status.Experiment.DesiredPhase)
	if operation == opApply && o.targets.Records[r.key()].GaveUp != "" {
		if r.Phase == state.NotInjected {
			return ""
		}
		return opRecover
	}
	return operation
}

// storeResult stores one result, and gives the reason of the Event that it calls for.
func (s *step) storeResult(r *record, outcome result) (reason, detail string) {
	waitsToApply := strings.HasPrefix(r.Phase, state.NotInjected+"/")
	switch {
	case outcome.operation == opApply && r.Phase == state.NotInjected:
		// Someone recovered the record while this attempt was under way, so look again.
		r.Phase = applying
		return "", ""
	case outcome.round == r.RecoveredCount && outcome.undone && outcome.err != nil && waitsToApply:
		// It was in place, though never confirmed, and the attempt that ends it may find no trace.
		r.Phase = recovering
		s.countInjection(r, false)
		return "", ""
	case outcome.round != r.RecoveredCount, worker.IsWaiting(outcome.err),
		outcome.operation == opApply && !waitsToApply, r.Phase == state.NotInjected:
		return "", ""
	case outcome.err != nil:
		message := clip(outcome.err.Error())
		if chosen, ours := s.targets.Records[r.key()]; ours && outcome.operation == opApply && worker.IsTerminal(outcome.err) {
			chosen.GaveUp = fmt.Sprintf("%.120s", message)
			s.targets.Records[r.key()] = chosen
		}
		if last := len(r.Events) - 1; last >= 0 && r.Events[last].Operation == outcome.operation && r.Events[last].Message == message {
			return "", ""
		}
		r.note(outcome.operation, outcome.at, message)
		return "Failed", ": " + message
	case outcome.operation == opApply:
		r.Phase = state.Injected
		s.countInjection(r, true)
		r.note(opApply, outcome.at, "")
		s.setInstance(*r, outcome.at)
		return "Applied", ""
	}
	r.Phase = state.NotInjected
	if waitsToApply && !outcome.undone {
		return "", ""
	} else if waitsToApply {
		s.countInjection(r, false)
	}
	r.RecoveredCount++
	r.note(opRecover, outcome.at, "")
	if _, listed := s.Status.Instances[r.ID]; listed && s.Kind == spec.KindStress {
		s.Status.Instances[r.ID] = json.RawMessage("null")
	}
	return "Recovered", ""
}

func (s *step) countInjection(r *record, confirmed bool) {
	if chosen, ours := s.targets.Records[r.key()]; ours {
		chosen.Unconfirmed = !confirmed && !s.tookEffect(*r)
		s.targets.Records[r.key()] = chosen
	}
	r.InjectedCount++
}

func (r *record) note(operation string, at time.Time, failure string) {
	event := state.RecordEvent{Type: "Succeeded", Operation: operation, Timestamp: at.UTC().Truncate(time.Millisecond), Message: failure}
	if failure != "" {
		event.Type = "Failed"
	}
	r.Events = append(slices.Clone(r.Events), event)
}

func (s *step) setInstance(r record, at time.Time) {
	instance := fmt.Sprint(r.InjectedCount)
	if s.Kind == spec.KindStress {
		instance = fmt.Sprintf(`{"uid":%q,"startTime":%q}`, fault.ContainerName(s.injection(r)), at.UTC().Format(time.RFC3339))
	} else if s.Kind != spec.KindNetwork {
		return
	}
	if s.Status.Instances == nil {
		s.Status.Instances = map[string]json.RawMessage{}
	}
	s.Status.Instances[r.ID] = json.RawMessage(instance)
}

func (s *step) setConditions(unselected string) {
	records := s.records()
	all := func(phase string) bool {
		return len(records) > 0 && !slices.ContainsFunc(records, func(r record) bool { return r.Phase != phase })
	}
	is := func(name string, holds bool) condition {
		if holds {
			return condition{Type: name, Status: "True"}
		}
		return condition{Type: name, Status: "False"}
	}
	selected := is("Selected", len(records) > 0)
	if len(records) == 0 {
		selected.Reason = unselected
	}
	s.Status.Conditions = []condition{is("AllInjected", all(state.Injected)), is("AllRecovered", all(state.NotInjected)), is("Paused", s.paused()), selected}
}

// setFinalizer holds the experiment only while a fault may be in place: with no daemon, a
// finalizer that stayed would make a later `kubectl delete` hang.
func (s *step) setFinalizer() {
	forced := s.DeletionTimestamp != nil && s.Annotations[forcedAnnotation] == "forced"
	has, wants := slices.Contains(s.Finalizers, finalizer), s.inForce() && !forced
	switch {
	case wants && !has && s.DeletionTimestamp == nil:
		s.Finalizers = append(slices.Clone(s.Finalizers), finalizer)
		s.notices = append(s.notices, notice{"FinalizerInited", "finalizer added"})
	case has && !wants:
		s.Finalizers = slices.DeleteFunc(slices.Clone(s.Finalizers), func(name string) bool { return name == finalizer })
		if s.inForce() {
			s.notices = append(s.notices, notice{"Failed", "forced clean-up: may still be injected: " + state.JoinMax(s.unrecovered(), 10)})
		} else {
			// Chaos Mesh gives a removal this reason too.
			s.notices = append(s.notices, notice{"FinalizerInited", "finalizer removed"})
		}
	}
}

func (o *object) unrecovered() []string {
	return lo.FilterMap(o.records(), func(r record, _ int) (string, bool) { return r.ID, r.Phase != state.NotInjected })
}

func (s *step) changed() bool {
	conditions := slices.SortedFunc(slices.Values(s.from.Status.Conditions), func(a, b condition) int { return cmp.Compare(a.Type, b.Type) })
	return !slices.Equal(s.Finalizers, s.from.Finalizers) || !slices.Equal(s.Status.Conditions, conditions) ||
		!reflect.DeepEqual(s.Status.Experiment, s.from.Status.Experiment) || !reflect.DeepEqual(s.targets, s.from.targets)
}

func (s *step) patch() objectPatch {
	patch := objectPatch{Status: s.Status}
	patch.Metadata.ResourceVersion = s.ResourceVersion
	if !slices.Equal(s.Finalizers, s.from.Finalizers) {
		patch.Metadata.Finalizers = &s.Finalizers
	}
	if !reflect.DeepEqual(s.targets, s.from.targets) {
		text, _ := json.Marshal(s.targets) // it holds only strings and numbers
		patch.Metadata.Annotations = map[string]string{targetsAnnotation: string(text)}
	}
	return patch
}
