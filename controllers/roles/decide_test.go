package roles

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"pgregory.net/rapid"
)

var epoch = time.Date(2024, 1, 1, 10, 0, 0, 0, time.UTC)

// world holds pods in memory, and applies to them the patches that decide asks for.
type world struct {
	parent *parent
	pods   []*corev1.Pod
	last   decision
	seq    int
}

func newWorld(names ...string) *world {
	set := &appsv1.StatefulSet{ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{rolesAnnotation: "leader,follower"}}}
	w := &world{parent: statefulSetParent(set)}
	for _, name := range names {
		w.pods = append(w.pods, &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name, UID: types.UID("uid-" + name)}})
	}
	return w
}

func merged(into map[string]string, changes map[string]*string) map[string]string {
	into = maps.Clone(into)
	if into == nil {
		into = map[string]string{}
	}
	for key, value := range changes {
		if delete(into, key); value != nil {
			into[key] = *value
		}
	}
	return into
}

// handle is one pass by a process that remembers nothing. It counts the pods written.
func (w *world) handle(events ...*corev1.Event) (writes int) {
	w.last = decide(w.parent, w.pods, events, true, epoch.Add(time.Hour))
	for _, m := range w.last.members {
		if patch, needed := m.patch(w.parent); needed {
			m.pod.Labels, m.pod.Annotations = merged(m.pod.Labels, patch.Labels), merged(m.pod.Annotations, patch.Annotations)
			writes++
		}
	}
	return writes
}

func (w *world) labels() string {
	var roles []string
	for _, pod := range w.pods {
		roles = append(roles, pod.Labels[roleLabel])
	}
	return strings.Join(roles, ",")
}

func (w *world) stored(pod int, label, version string) *world {
	w.pods[pod].Labels, w.pods[pod].Annotations = map[string]string{roleLabel: label}, map[string]string{versionAnnotation: version}
	return w
}

func (w *world) event(pod string, after time.Duration, message string) *corev1.Event {
	w.seq++
	return &corev1.Event{
		ObjectMeta:     metav1.ObjectMeta{Name: fmt.Sprint("e", w.seq), ResourceVersion: fmt.Sprint(w.seq)},
		InvolvedObject: corev1.ObjectReference{Kind: "Pod", Name: pod, UID: types.UID("uid-" + pod)},
		Reason:         reasonDirect, Message: message, EventTime: metav1.NewMicroTime(epoch.Add(after)),
	}
}

func direct(role string) string {
	text, _ := json.Marshal(map[string]string{"event": "Success", "role": role})
	return string(text)
}

func (w *world) says(pod, role string, after time.Duration) *corev1.Event {
	return w.event(pod, after, direct(role))
}

func (w *world) kubelet(pod, message string, after time.Duration) *corev1.Event {
	e := w.event(pod, 0, "Readiness probe failed: "+message+"\n")
	e.Reason, e.InvolvedObject.FieldPath, e.Count = reasonKubelet, probePaths[0], 1
	e.EventTime, e.LastTimestamp = metav1.MicroTime{}, metav1.NewTime(epoch.Add(after))
	return e
}

func (w *world) agent(pod, output string, code int, after time.Duration) *corev1.Event {
	e := w.event(pod, after, fmt.Sprintf(`{"instance":"db","probe":"roleProbe","code":%d,"output":%q}`, code, base64.StdEncoding.EncodeToString([]byte(output))))
	e.Reason, e.ReportingController, e.InvolvedObject.FieldPath = reasonAgent, "kbagent", "spec.containers{kbagent}"
	return e
}

// snapshot takes its term as JSON, and pairs such as "db-0=leader".
func snapshot(term string, pairs ...string) string {
	for i, pair := range pairs {
		pod, role, _ := strings.Cut(pair, "=")
		pairs[i] = fmt.Sprintf(`{"podName":%q,"roleName":%q}`, pod, role)
	}
	return fmt.Sprintf(`{"term":%s,"PodRoleNamePairs":[%s]}`, term, strings.Join(pairs, ","))
}

func TestReportsBecomeLabels(t *testing.T) {
	const s = time.Second
	for name, c := range map[string]struct {
		play func(w *world)
		want string
	}{
		"a fraction of a second is later than none": {func(w *world) {
			w.stored(0, "follower", "2024-01-01T10:00:05Z").handle(w.says("db-0", "leader", 5500*time.Millisecond))
		}, "leader,"},
		"instants are compared across zones": {func(w *world) {
			w.stored(0, "follower", "2024-01-01T19:00:05.1+09:00").handle(w.says("db-0", "leader", 5120*time.Millisecond))
		}, "leader,"},
		"an older report is stale, in either encoding": {func(w *world) {
			w.stored(0, "follower", "2024-01-01T10:00:05Z").stored(1, "follower", fmt.Sprint(epoch.Add(5*s).UnixMicro()))
			w.handle(w.says("db-0", "", 4*s), w.says("db-1", "", 5*s))
		}, "follower,follower"},
		"term 10 follows term 9": {func(w *world) {
			w.stored(0, "follower", "9").handle(w.says("db-0", snapshot(`"10"`, "db-0=leader"), 0))
		}, "leader,"},
		"term 8 does not": {func(w *world) { w.stored(0, "follower", "9").handle(w.says("db-0", snapshot(`"8"`, "db-0=leader"), 0)) }, "follower,"},
		"a term after a time": {func(w *world) {
			w.stored(0, "follower", "2024-01-01T10:00:05Z").handle(w.says("db-0", snapshot(`"12"`, "db-0=leader"), 6*s))
		}, "leader,"},
		"a time after a term": {func(w *world) { w.stored(0, "follower", "7").handle(w.says("db-0", "leader", s)) }, "leader,"},
		"kubelet events within one second": {func(w *world) {
			w.handle(w.kubelet("db-0", direct("follower"), s))
			w.handle(w.kubelet("db-0", direct("leader"), s))
		}, "leader,"},
		"a snapshot updates the reporter's peers": {func(w *world) {
			w.handle(w.says("db-1", snapshot(`"7"`, "db-0=follower", "db-1=leader"), s))
		}, "follower,leader"},
		"a missing or newer pod costs only its own pair": {func(w *world) {
			w.stored(0, "follower", "9").handle(w.says("db-1", snapshot(`"7"`, "db-9=follower", "db-0=", "db-1=leader"), s))
		}, "follower,leader"},
		"a pair with another UID is for an old pod": {func(w *world) {
			w.handle(w.says("db-1", `{"TERM":"7","podrolenamepairs":[{"podName":"db-0","roleName":"leader","podUid":"old"},{"podname":"db-1","rolename":"follower"}]}`, s))
		}, ",follower"},
		"an equal term is settled by time": {func(w *world) {
			w.handle(w.says("db-0", snapshot(`"7"`, "db-0=leader"), s))
			w.handle(w.says("db-0", snapshot(`"7"`, "db-0=follower", "db-1=leader"), 2*s))
		}, "follower,leader"},
		"a term that is a time outranks nothing later": {func(w *world) {
			w.handle(w.says("db-0", snapshot(`"2024-01-01T10:00:05Z"`, "db-0=LEADER"), 5*s))
			w.handle(w.says("db-0", "follower", 6*s))
		}, "follower,"},
		"wrapped reports with nesting, a newline and a trailing object": {func(w *world) {
			w.handle(w.kubelet("db-0", "rpc {error}:\n"+`{"event":"Success","role":"leader","extra":{"a":1}} {}`, s),
				w.kubelet("db-1", direct(snapshot(`"3"`, "db-1=follower")), s))
		}, "leader,follower"},
		"a numeric term": {func(w *world) { w.handle(w.says("db-0", snapshot("7", "db-0=leader"), s)) }, "leader,"},
		"the newest claim takes an exclusive role": {func(w *world) {
			w.handle(w.says("db-0", "leader", s))
			w.handle(w.says("db-1", "leader", 2*s))
		}, ",leader"},
		"a claim strips a label that has no report behind it": {func(w *world) { w.stored(0, "leader", "").handle(w.says("db-1", "leader", s)) }, ",leader"},
		"two labels with no report are left alone":            {func(w *world) { w.stored(0, "leader", "").stored(1, "leader", "").handle() }, "leader,leader"},
		"a beaten claim does not revive by itself": {func(w *world) {
			w.handle(w.says("db-1", "leader", s))
			w.handle(w.says("db-0", "leader", 2*s))
			w.handle(w.says("db-0", "follower", 3*s))
		}, "follower,"},
		"nor when the winner's pod goes": {func(w *world) {
			w.handle(w.says("db-0", "leader", s), w.says("db-1", "leader", 2*s))
			w.pods = w.pods[:1]
			w.handle()
		}, ""},
		"a repeated report restores it": {func(w *world) {
			w.handle(w.agent("db-1", "leader 7", 0, s), w.agent("db-0", "leader 8", 0, 2*s))
			w.handle(w.agent("db-0", "follower 9", 0, 3*s))
			w.handle(w.agent("db-1", "leader 7", 0, 4*s))
		}, "follower,leader"},
		"an unversioned claim loses to a version": {func(w *world) {
			w.handle(w.agent("db-0", "leader 7", 0, s))
			w.handle(w.says("db-1", "leader", 2*s), w.says("db-0", "follower", 3*s))
		}, "leader,"},
		"a lower version loses however late": {func(w *world) {
			w.handle(w.agent("db-0", "leader 10", 0, s), w.agent("db-1", "leader 9", 0, time.Minute))
		}, "leader,"},
		"a failed probe changes nothing": {func(w *world) {
			w.stored(0, "leader", "").stored(1, "follower", "").handle(w.agent("db-0", "follower", 1, s), w.event("db-1", s, `{"event":"Failed","role":""}`), w.kubelet("db-1", "timeout", s))
		}, "leader,follower"},
		"an unknown or empty role removes the label": {func(w *world) {
			w.stored(0, "leader", "").stored(1, "follower", "").handle(w.says("db-0", "arbiter", s), w.agent("db-1", " \n", 0, s))
		}, ","},
		"an old pod's report is skipped": {func(w *world) {
			e := w.says("db-0", "leader", s)
			e.InvolvedObject.UID = "old"
			w.handle(e)
		}, ","},
		"a handled Event is skipped until its count rises": {func(w *world) {
			first, second := w.says("db-0", "leader", s), w.agent("db-1", "follower", 0, s)
			first.Annotations, second.Annotations, second.Count = map[string]string{directMarker: "count-0"}, map[string]string{agentMarker: "1"}, 2
			w.handle(first, second)
		}, ",follower"},
		"a snapshot cannot name another workload's pod": {func(w *world) { w.handle(w.says("other-0", snapshot(`"7"`, "db-0=leader"), s)) }, ","},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld("db-0", "db-1")
			if c.play(w); w.labels() != c.want {
				t.Errorf("labels are %q, want %q", w.labels(), c.want)
			}
			if writes := w.handle(); writes > 0 {
				t.Errorf("a second pass wrote %d pods", writes)
			}
		})
	}
}

func TestMalformedReportsChangeNothing(t *testing.T) {
	w := newWorld("db-0").stored(0, "leader", "")
	for _, event := range []*corev1.Event{
		w.says("db-0", "null", 0), w.says("db-0", "{}", 0), w.says("db-0", snapshot(`"seven"`, "db-0=follower"), 0), w.says("db-0", "\x1b[2J", 0),
		w.event("db-0", 0, `{"event":"Success","role":null}`), w.event("db-0", 0, `{"event":"Success","role":{}}`), w.event("db-0", 0, "leader"),
		w.kubelet("db-0", `{"event":"Success","role":"foll`, 0), w.agent("db-0", "follower x", 0, 0), w.agent("db-0", "follower 1 2", 0, 0),
	} {
		if writes := w.handle(event); writes > 0 || w.last.members[0].badReport == "" || len(w.last.handled) != 1 {
			t.Errorf("%q: %d writes, complaint %q, %d marked", event.Message, writes, w.last.members[0].badReport, len(w.last.handled))
		}
	}
}

func TestOnlyPodsReportRoles(t *testing.T) {
	event := newWorld().says("db", "leader", 0)
	if !isRoleEvent(event) {
		t.Fatal("a pod's Event does not count")
	}
	if event.InvolvedObject.Kind = "Deployment"; isRoleEvent(event) {
		t.Error("a Deployment's Event counts")
	}
}

func TestAnEventAheadOfItsPodStaysUnmarked(t *testing.T) {
	w := newWorld("db-0")
	successor, early := w.says("db-0", "leader", 0), w.says("db-0", snapshot(`"1"`, "db-1=leader"), 0)
	successor.InvolvedObject.UID = "next"
	for _, event := range []*corev1.Event{successor, early} {
		event.CreationTimestamp = metav1.NewTime(epoch)
		if d := decide(w.parent, w.pods, []*corev1.Event{event}, true, epoch.Add(time.Second)); !d.deferred || len(d.handled) > 0 {
			t.Errorf("%s was marked at once", event.Message)
		}
		if d := decide(w.parent, w.pods, []*corev1.Event{event}, true, epoch.Add(time.Minute)); d.deferred || len(d.handled) != 1 {
			t.Errorf("%s waits for ever", event.Message)
		}
	}
}

// Each pass sees only its own batch, as after a restart with the earlier Events expired.
func TestLabelsDependOnNeitherOrderNorRestarts(t *testing.T) {
	names := []string{"db-0", "db-1", "db-2"}
	rapid.Check(t, func(t *rapid.T) {
		atOnce, piecemeal := newWorld(names...), newWorld(names...)
		events := make([]*corev1.Event, rapid.IntRange(1, 12).Draw(t, "events"))
		for i := range events {
			pod, role := rapid.SampledFrom(names).Draw(t, "pod"), rapid.SampledFrom([]string{"leader", "leader", "follower", "other"}).Draw(t, "role")
			at, number := time.Duration(rapid.IntRange(1, 6).Draw(t, "at"))*time.Second, rapid.IntRange(8, 11).Draw(t, "number")
			switch rapid.IntRange(0, 4).Draw(t, "form") {
			case 0:
				events[i] = atOnce.says(pod, role, at)
			case 1:
				events[i] = atOnce.kubelet(pod, direct(role), at)
			case 2:
				events[i] = atOnce.says(names[0], snapshot(fmt.Sprint(number), pod+"="+role, rapid.SampledFrom(names).Draw(t, "peer")+"=follower"), at)
			case 3:
				events[i] = atOnce.agent(pod, role, 0, at)
			default:
				events[i] = atOnce.agent(pod, fmt.Sprint(role, " ", number), 0, at)
			}
		}
		atOnce.handle(events...)
		shuffled := rapid.Permutation(slices.Concat(events, events[:len(events)/2])).Draw(t, "order")
		for batch := range slices.Chunk(shuffled, rapid.IntRange(1, 3).Draw(t, "batch")) {
			if piecemeal.handle(batch...); strings.Count(piecemeal.labels(), "leader") > 1 {
				t.Fatalf("two leaders: %s", piecemeal.labels())
			}
		}
		if atOnce.labels() != piecemeal.labels() {
			t.Fatalf("all at once gives %q, but piecemeal %q", atOnce.labels(), piecemeal.labels())
		}
	})
}

func FuzzParseEvent(f *testing.F) {
	w := newWorld()
	for _, message := range []string{direct("leader"), direct(snapshot("7", "db-0=leader")), "x {} " + direct("a"), w.agent("db-0", "leader 7", 0, 0).Message} {
		for _, reason := range []string{reasonDirect, reasonKubelet, reasonAgent} {
			f.Add(reason, message)
		}
	}
	f.Fuzz(func(t *testing.T, reason, message string) {
		reports, err := parseEvent(&corev1.Event{Reason: reason, Message: message})
		if err != nil && len(reports) > 0 {
			t.Errorf("an error came with %d reports", len(reports))
		}
		for _, r := range reports {
			if again, err := roleName(r.versionedRole.Role); err != nil || again != r.versionedRole.Role {
				t.Errorf("%q is no role's name", r.versionedRole.Role)
			}
		}
	})
}
