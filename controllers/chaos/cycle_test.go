package chaos

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/ballast-ops/ballast/controllers/chaos/spec"
	"github.com/ballast-ops/ballast/controllers/workload/fault"
	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/internal/worker"
)

var born = time.Date(2026, 1, 1, 3, 0, 0, 0, time.UTC)

func made(t *testing.T, kind, specText string) *object {
	t.Helper()
	stored := &unstructured.Unstructured{}
	if err := yaml.Unmarshal(fmt.Appendf(nil, "{kind: %s, apiVersion: v, metadata: {name: x, namespace: shop, uid: u}, spec: %s}", kind, specText), stored); err != nil {
		t.Fatal(err)
	}
	o, err := decode(stored)
	if err != nil {
		t.Fatal(err)
	}
	o.CreationTimestamp, o.Annotations = metav1.NewTime(born), map[string]string{}
	return o
}

// selected gives a one-minute experiment whose records have just been stored.
func selected(t *testing.T, action string, pods ...string) *object {
	o := made(t, spec.KindPod, "{action: "+action+", duration: 1m}")
	chosen := &selection{targets: targets{Version: targetsVersion, Spec: hash(o.Spec), Records: map[string]target{}}}
	for _, pod := range pods {
		chosen.records = append(chosen.records, record{ID: pod, SelectorKey: spec.MainKey, Phase: state.NotInjected})
		chosen.targets.Records[pod] = target{UID: "uid"}
	}
	return advance(o, nil, chosen, born).object
}

// after folds one result for the first record.
func after(o *object, operation string, err error) *object {
	r := o.records()[0]
	return advance(o, map[string]result{r.key(): {operation: operation, round: r.RecoveredCount, err: err, at: born}}, nil, born).object
}

func paused(o *object, value string) *object {
	o.Annotations[pauseAnnotation] = value
	return advance(o, nil, nil, born).object
}

func brief(o *object) string {
	r := o.records()[0]
	word, _ := summarise(o, born)
	return fmt.Sprintf("%s %s %d/%d %s %v", o.Status.Experiment.DesiredPhase, r.Phase, r.InjectedCount, r.RecoveredCount, word, o.Finalizers)
}

func expect(t *testing.T, o *object, want string) {
	t.Helper()
	if got := brief(o); got != want {
		t.Fatalf("got %q, want %q", got, want)
	}
}

func TestTruthTable(t *testing.T) {
	for phase, want := range map[string][2]string{
		state.NotInjected: {opApply, ""}, applying: {opApply, opRecover}, state.Injected: {"", opRecover},
		recovering: {opRecover, opRecover}, "": {opRecover, opRecover}, "Other": {opRecover, opRecover},
	} {
		if got := [2]string{operationFor(phase, state.DesireRun), operationFor(phase, state.DesireStop)}; got != want || operationFor(phase, "") != "" {
			t.Errorf("phase %q: got %q, want %q", phase, got, want)
		}
	}
}

func TestDesiredPhase(t *testing.T) {
	for _, c := range []struct {
		spec            string
		age             time.Duration
		paused, deleted bool
		want            string
	}{
		{"{action: pod-failure, duration: 1m}", time.Second, false, false, "Run Started"},
		{"{action: pod-failure, duration: 1m}", time.Second, true, false, "Stop Paused"},
		{"{action: pod-failure, duration: 1m}", 61 * time.Second, true, false, "Stop TimeUp"},
		{"{action: pod-failure}", spec.DefaultDuration + 1, false, false, "Stop TimeUp"},
		{"{action: pod-kill, duration: 1m}", time.Hour, true, false, "Run "},
		{"{action: pod-kill}", 0, false, true, "Stop Deleted"},
	} {
		o := made(t, spec.KindPod, c.spec)
		if o.Annotations[pauseAnnotation] = fmt.Sprint(c.paused); c.deleted {
			o.DeletionTimestamp = &o.CreationTimestamp
		}
		if phase, reason := o.desire(born.Add(c.age)); phase+" "+reason != c.want {
			t.Errorf("%+v: got %s %s", c, phase, reason)
		}
	}
}

func TestTheCycleStoresEachIntentBeforeItsAttempt(t *testing.T) {
	o := selected(t, spec.PodFailure, "shop/a")
	expect(t, o, "Run Not Injected/Wait 0/0 injecting [chaos-mesh/records]")
	o = after(o, opApply, nil)
	expect(t, o, "Run Injected 1/0 active [chaos-mesh/records]")
	if got := fmt.Sprint(o.Status.Conditions); got != "[{AllInjected True } {AllRecovered False } {Paused False } {Selected True }]" {
		t.Errorf("the conditions lag: %s", got)
	}
	if next := advance(o, nil, nil, born); next.changed() {
		t.Error("a pass with no news would write")
	}
	o = paused(o, "true")
	expect(t, o, "Stop Injected/Wait 1/0 recovering [chaos-mesh/records]")
	// Resumed in mid-recovery, it finishes that and then applies again.
	o = after(paused(o, "false"), opRecover, nil)
	expect(t, o, "Run Not Injected/Wait 1/1 injecting [chaos-mesh/records]")
	o = after(paused(after(o, opApply, nil), "true"), opRecover, nil)
	expect(t, o, "Stop Not Injected 2/2 recovered []")
}

func TestAKillStaysInjectedAndHoldsNoFinalizer(t *testing.T) {
	expect(t, after(selected(t, spec.PodKill, "shop/a"), opApply, nil), "Run Injected 1/0 finished []")
}

func TestAVanishedTargetIsRecordedOnceAndNotRetried(t *testing.T) {
	o := after(after(selected(t, spec.PodFailure, "shop/a"), opApply, fault.ErrTargetGone), opRecover, nil)
	expect(t, o, "Run Not Injected 0/0 failed []")
	if r := o.records()[0]; o.operationOn(r) != "" || len(r.Events) != 1 || r.Events[0].Message != "target gone" || !o.over(born) {
		t.Errorf("got %+v", r)
	}
}

func TestAStopDuringAFailingApplyCleansUpAndEnds(t *testing.T) {
	o := after(selected(t, spec.PodFailure, "shop/a"), opApply, errors.New("no"))
	expect(t, o, "Run Not Injected/Wait 0/0 stuck [chaos-mesh/records]")
	expect(t, after(paused(o, "true"), opRecover, nil), "Stop Not Injected 0/0 recovered []")
}

func TestAnApplyThatLandsAfterARecoverIsUndone(t *testing.T) {
	o := after(paused(selected(t, spec.PodFailure, "shop/a"), "true"), opRecover, nil)
	if o = after(o, opApply, nil); o.operationOn(o.records()[0]) != opRecover {
		t.Errorf("got %s", brief(o))
	}
}

func TestForcedCleanUpIgnoresAFailingRecordAndSparesOtherFinalizers(t *testing.T) {
	o := after(selected(t, spec.PodFailure, "shop/a"), opApply, nil)
	o.Finalizers, o.DeletionTimestamp = append(o.Finalizers, "other/hold"), &o.CreationTimestamp
	if o = after(advance(o, nil, nil, born).object, opRecover, errors.New("no")); len(o.Finalizers) != 2 {
		t.Fatalf("released while injected: %v", o.Finalizers)
	}
	o.Annotations[forcedAnnotation] = "forced"
	next := advance(o, nil, nil, born)
	if !slices.Equal(next.Finalizers, []string{"other/hold"}) || !strings.Contains(fmt.Sprint(next.notices), "may still be injected: shop/a") {
		t.Errorf("finalizers %v, notices %v", next.Finalizers, next.notices)
	}
}

func TestAllRecoveredDoesNotMeanFinished(t *testing.T) {
	o := selected(t, spec.PodFailure, "shop/a")
	o.records()[0].Phase = state.NotInjected
	if word, _ := summarise(o, born); o.over(born) || word != state.ChaosWaiting {
		t.Errorf("a record that never injected counts as %s", word)
	}
}

func TestEventsAreMergedAndCapped(t *testing.T) {
	o := selected(t, spec.PodFailure, "shop/a")
	for range 3 {
		o = after(o, opApply, errors.New("the same"))
	}
	if events := o.records()[0].Events; len(events) != 1 {
		t.Errorf("a repeated failure made %d events", len(events))
	}
	for i := range 150 {
		o = after(o, opApply, fmt.Errorf("failure %d", i))
	}
	if events := o.records()[0].Events; len(events) != eventsPerRecord || events[len(events)-1].Message != "failure 149" {
		t.Errorf("%d events", len(events))
	}
	o.Status.Experiment.Records = slices.Repeat(o.records(), 500)
	if events := advance(o, nil, nil, born).records()[0].Events; len(events)*500 > eventsInAll {
		t.Errorf("500 records keep %d events each", len(events))
	}
}

func TestAnEditedSpecStopsTheExperiment(t *testing.T) {
	o := after(selected(t, spec.PodFailure, "shop/a"), opApply, nil)
	o.Spec = []byte(`{"action":"pod-kill"}`)
	expect(t, advance(o, nil, nil, born).object, "Stop Injected/Wait 1/0 recovering [chaos-mesh/records]")
}

// With no addresses stored, a partition from some pods would be one from everything.
func TestNetworkRecordsThatChaosMeshMadeAreNotInjected(t *testing.T) {
	o := made(t, spec.KindNetwork, "{action: partition, duration: 1m, mode: all, selector: {}, target: {mode: all, selector: {}}}")
	o.Status.Experiment.Records = []record{{ID: "shop/a", SelectorKey: spec.MainKey, Phase: state.NotInjected}}
	expect(t, advance(o, nil, nil, born).object, "Run Not Injected 0/0 waiting []")
	if err := new(reconciler).applier(o)(t.Context(), o.records()[0]); !worker.IsTerminal(err) || err.Error() != errNeedsDaemon.Error() {
		t.Errorf("an attempt that Chaos Mesh left half-way gives %v", err)
	}
}

func TestSchedules(t *testing.T) {
	plan := func(extra string, now time.Time, children ...*object) (*object, schedulePlan) {
		o := made(t, spec.KindSchedule, "{schedule: '* * * * *', type: PodChaos, podChaos: {action: pod-kill, mode: one, selector: {}}"+extra+"}")
		schedule, err := o.schedule()
		if err != nil {
			t.Fatal(err)
		}
		return o, planSchedule(o, schedule, children, now)
	}
	running, finished := selected(t, spec.PodFailure, "shop/a"), after(selected(t, spec.PodKill, "shop/a"), opApply, nil)
	tick := born.AddDate(1, 0, 0)
	now := tick.Add(30 * time.Second)

	o, pass := plan("", now)
	if !pass.spawn.Equal(tick) || !pass.next.Equal(tick.Add(time.Minute)) {
		t.Errorf("a year of missed ticks gives %s, then %s", pass.spawn, pass.next)
	}
	twin := *finished
	twin.Name = childName(o, tick)
	if _, pass = plan("", now, &twin); !pass.spawn.IsZero() || !pass.status.Time.Time.Equal(tick) {
		t.Errorf("a crash before the status write spawns again: %+v", pass)
	}
	if _, pass = plan(", startingDeadlineSeconds: 10", now); !pass.spawn.IsZero() || pass.notice.reason != "MissSchedule" {
		t.Errorf("past its deadline: %+v", pass)
	}
	if _, pass = plan(", historyLimit: 1", now, running, finished, finished); !pass.spawn.IsZero() || pass.notice.reason != "Forbid" || !slices.Equal(pass.collect, []*object{finished}) {
		t.Errorf("with a running child: %+v", pass)
	}
	if _, pass = plan(", concurrencyPolicy: Allow", now, running, finished); pass.spawn.IsZero() || len(pass.collect) > 0 || len(pass.status.Active) != 1 {
		t.Errorf("with Allow and no limit: %+v", pass)
	}
	gone := after(after(selected(t, spec.ContainerKill, "shop/a"), opApply, fault.ErrTargetGone), opRecover, nil)
	if _, pass = plan("", now, gone); pass.spawn.IsZero() {
		t.Error("a kill whose target vanished blocks the Schedule")
	}
}

func TestInstancesFollowTheKind(t *testing.T) {
	for kind, want := range map[string][2]string{spec.KindPod: {"", ""}, spec.KindNetwork: {"1", "1"}, spec.KindStress: {`"startTime":"2026-01-01T03:00:00Z"}`, "null"}} {
		o := selected(t, "any", "shop/a")
		o.Kind = kind
		o = after(o, opApply, nil)
		injected := string(o.Status.Instances["shop/a"])
		recovered := string(after(paused(o, "true"), opRecover, nil).Status.Instances["shop/a"])
		if !strings.HasSuffix(injected, want[0]) || (injected == "") != (want[0] == "") || recovered != want[1] {
			t.Errorf("%s: %q, then %q", kind, injected, recovered)
		}
	}
}

func TestAPodYoungerThanChaosMeshsInjectionIsASuccessor(t *testing.T) {
	o := made(t, spec.KindPod, "{action: pod-failure}")
	r := record{ID: "shop/db-0", Phase: state.Injected, Events: []state.RecordEvent{{Type: "Succeeded", Operation: opApply, Timestamp: born}}}
	for created, want := range map[time.Time]string{born.Add(-time.Hour): "", born: "", born.Add(time.Second): noteReplaced} {
		if got := o.podLoss(r, &corev1.Pod{ObjectMeta: metav1.ObjectMeta{CreationTimestamp: metav1.NewTime(created)}}); got != want {
			t.Errorf("made at %s: got %q, want %q", created, got, want)
		}
	}
}
