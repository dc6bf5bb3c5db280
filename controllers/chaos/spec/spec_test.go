package spec

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ballast-ops/ballast/internal/yamlfile"
)

func decodeText(kind, text string) (Experiment, error) {
	documents, err := yamlfile.Documents([]byte(text))
	if err != nil || len(documents) == 0 {
		return Experiment{}, cmp.Or(err, errors.New("empty"))
	}
	if kind == KindSchedule {
		_, err := DecodeSchedule("shop", documents[0])
		return Experiment{}, err
	}
	e, err := Decode(kind, "shop", documents[0])
	if err == nil {
		err = e.Unsupported()
	}
	return e, err
}

const anyPod = "mode: one, selector: {}"

func TestBadSpecsAreRefusedByField(t *testing.T) {
	child := ", type: PodChaos, podChaos: {action: pod-kill, " + anyPod + "}"
	for _, c := range [][3]string{
		{KindPod, anyPod, "spec.action"},
		{KindPod, "action: pod-kill, mode: one", "spec.selector: it is required"},
		{KindPod, "action: pod-kill, mode: one, selector: {labelSelector: {a: b}}", `spec.selector.labelSelector: unknown name; did you mean "labelSelectors"`},
		{KindPod, "action: pod-kill, mode: one, selector: {fieldSelectors: {spec.hostname: a}}", "fieldSelectors"},
		{KindPod, "action: pod-kill, mode: one, selector: {podPhaseSelectors: [running]}", "podPhaseSelectors"},
		{KindPod, "action: pod-kill, mode: one, selector: {expressionSelectors: [{key: a, operator: Like}]}", "expressionSelectors"},
		{KindPod, "action: pod-kill, mode: fixed, value: 0, selector: {}", "spec.value"},
		{KindPod, "action: pod-kill, mode: fixed-percent, value: 101, selector: {}", "spec.value"},
		{KindPod, "action: pod-kill, mode: some, selector: {}", "spec.mode"},
		{KindPod, "action: pod-failure, duration: -1s, " + anyPod, "spec.duration"},
		{KindPod, "action: pod-failure, duration: 30, " + anyPod, "such as 30s"},
		{KindPod, "action: container-kill, " + anyPod, "spec.containerNames"},
		{KindPod, "action: pod-kill, gracePeriod: 1.5, " + anyPod, "spec.gracePeriod"},
		{KindPod, "action: pod-kill, remoteCluster: far, " + anyPod, "spec.remoteCluster"},
		{KindNetwork, "action: loss, " + anyPod, "spec.loss"},
		{KindNetwork, "action: loss, loss: {loss: 101}, " + anyPod, "spec.loss.loss"},
		{KindNetwork, "action: loss, loss: {loss: NaN}, " + anyPod, "spec.loss.loss"},
		{KindNetwork, "action: partition, delay: {latency: 1s}, " + anyPod, "spec.delay: action partition would ignore it"},
		{KindNetwork, "action: loss, delay: {latency: 1s}, " + anyPod, "spec.loss: action loss needs this block"},
		{KindNetwork, "action: delay, delay: {latency: 1m30s}, " + anyPod, "spec.delay.latency"},
		{KindNetwork, "action: delay, delay: {latency: 1s}, direction: both, " + anyPod, "spec.direction"},
		{KindNetwork, "action: bandwidth, bandwidth: {rate: fast, limit: 1, buffer: 1}, " + anyPod, "spec.bandwidth.rate"},
		{KindNetwork, "action: partition, device: 'eth0; reboot', " + anyPod, "spec.device"},
		{KindNetwork, "action: partition, externalTargets: [10.0.0.999], " + anyPod, "spec.externalTargets[0]"},
		{KindNetwork, "action: partition, target: {mode: one}, " + anyPod, "spec.target.selector"},
		{KindStress, anyPod, "spec.stressors"},
		{KindStress, "stressors: {cpu: {workers: 0}}, " + anyPod, "spec.stressors.cpu.workers"},
		{KindStress, "stressors: {memory: {workers: 1, size: 120%}}, " + anyPod, "spec.stressors.memory.size"},
		{KindStress, "stressngStressors: --cpu 1, " + anyPod, "spec.stressngStressors"},
		{"IOChaos", anyPod, "IOChaos"},
		{KindSchedule, "schedule: often" + child, "spec.schedule"},
		{KindSchedule, "schedule: TZ=UTC" + child, "spec.schedule"},
		{KindSchedule, "schedule: '0 0 31 2 *'" + child, "never comes round"},
		{KindSchedule, "schedule: '@hourly', historyLimit: 0" + child, "spec.historyLimit"},
		{KindSchedule, "schedule: '@hourly', type: PodChaos, podChaos: {" + anyPod + "}", "spec.podChaos.action"},
		{KindSchedule, "schedule: '@hourly', type: StressChaos", "spec.stressChaos"},
		{KindSchedule, "schedule: '@hourly', type: Workflow", "needs Chaos Mesh"},
	} {
		if _, err := decodeText(c[0], "{"+c[1]+"}"); err == nil || !strings.Contains(err.Error(), c[2]) {
			t.Errorf("%s: got %v, want %q", c[1], err, c[2])
		}
	}
}

func TestEverySelectorField(t *testing.T) {
	pod := func(name, namespace, node string, phase corev1.PodPhase) *corev1.Pod {
		return &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Name: name, Namespace: namespace, Labels: map[string]string{"id": name}, Annotations: map[string]string{"note": "about " + name}},
			Spec:       corev1.PodSpec{NodeName: node}, Status: corev1.PodStatus{Phase: phase},
		}
	}
	pods := []*corev1.Pod{
		pod("a", "shop", "one", corev1.PodRunning), pod("b", "shop", "two", corev1.PodPending), pod("done", "shop", "one", corev1.PodSucceeded),
		pod("going", "shop", "one", corev1.PodRunning), pod("far", "other", "one", corev1.PodRunning),
	}
	pods[3].DeletionTimestamp = &metav1.Time{}
	for selector, want := range map[string]string{
		"": "a b", "namespaces: [other, shop]": "a b far", "labelSelectors: {id: b}": "b",
		"expressionSelectors: [{key: id, operator: NotIn, values: [a]}]": "b", "annotationSelectors: {note: about a}": "a",
		"fieldSelectors: {spec.nodeName: two}": "b", "nodes: [one]": "a", "podPhaseSelectors: [Succeeded, Pending]": "b done",
		"podPhaseSelectors: ['!Pending']": "a", "labelSelectors: {id: a}, fieldSelectors: {metadata.name: b}": "",
		"pods: {shop: [going, missing], other: [far]}, labelSelectors: {id: a}": "going far",
	} {
		e, err := decodeText(KindPod, "{action: pod-kill, mode: all, selector: {"+selector+"}}")
		if err != nil {
			t.Fatal(err)
		}
		var got []string
		for _, pod := range pods {
			if e.Common().Selector.Matches(pod, []string{"one"}) {
				got = append(got, pod.Name)
			}
		}
		if strings.Join(got, " ") != want {
			t.Errorf("{%s} matches %q, want %q", selector, got, want)
		}
	}
}

func TestEveryMode(t *testing.T) {
	pods := []*corev1.Pod{{}, {}, {}}
	for mode, want := range map[string]string{
		"one ": "[1]", "all ": "[3]", "fixed 2": "[2]", "fixed 9": "[3]", "fixed-percent 33": "[1]", "fixed-percent 34": "[2]", "random-max-percent 40": "[0 1 2]",
	} {
		var choice Choice
		choice.Mode, choice.Value, _ = strings.Cut(mode, " ")
		seen, random := [4]bool{}, rand.New(rand.NewPCG(1, 2))
		for range 500 {
			picks, err := choice.Draw(pods, random)
			if seen[len(picks)] = true; (len(picks) == 0) != errors.Is(err, ErrDrewNone) {
				t.Fatalf("%s: %d picks with %v", mode, len(picks), err)
			}
		}
		var counts []int
		for count, drawn := range seen {
			if drawn {
				counts = append(counts, count)
			}
		}
		if fmt.Sprint(counts) != want {
			t.Errorf("%s draws %v, want %s", mode, counts, want)
		}
	}
}

func TestArgumentsForTheTools(t *testing.T) {
	for text, want := range map[string]string{
		"action: bandwidth, bandwidth: {rate: 1MBPS, limit: 100, buffer: 200}":                          "tbf rate 1mbps burst 200 limit 100",
		"action: delay, delay: {latency: 1m, jitter: 1.5ms, reorder: {reorder: 25, gap: 5}}":            "netem delay 60000000us 1500us 0% reorder 25% 0% gap 5",
		"action: netem, loss: {loss: 2.5, correlation: 10}, corrupt: {corrupt: 1}, rate: {rate: 1mbit}": "netem loss 2.5% 10% corrupt 1% 0% rate 1mbit",
	} {
		e, err := decodeText(KindNetwork, "{"+text+", "+anyPod+"}")
		if err != nil {
			t.Fatal(err)
		}
		if words, _ := e.Network.Qdisc(); strings.Join(words, " ") != want {
			t.Errorf("got %q, want %q", words, want)
		}
	}
	e, err := decodeText(KindStress, "{stressors: {cpu: {workers: 2, load: 50, options: [--hdd 1]}, memory: {workers: 1, size: 1MiB}}, "+anyPod+"}")
	if err != nil {
		t.Fatal(err)
	}
	if words, _ := e.Stress.Arguments(); !strings.HasPrefix(strings.Join(words, " "), "--cpu-load 50 --cpu 2 --hdd 1 --vm-bytes 1048576 ") {
		t.Errorf("got %q", words)
	}
}

func TestEveryKeepsItsPhase(t *testing.T) {
	ticks, _ := ParseCron("@every 5s")
	since := time.Unix(1000, 0)
	if due, next := LatestTick(ticks, since, since.Add(time.Hour+7*time.Second)); due.Unix() != 4605 || next.Unix() != 4610 {
		t.Errorf("got %d and %d", due.Unix(), next.Unix())
	}
}

func FuzzDecode(f *testing.F) {
	f.Add(KindPod, "{action: pod-kill, "+anyPod+"}")
	f.Add(KindNetwork, "{action: netem, delay: {latency: 1s}, loss: {loss: 1}, externalTargets: ['a.b:1'], device: eth0, "+anyPod+"}")
	f.Add(KindStress, "{stressors: {memory: {workers: 1, size: 1gb}}, "+anyPod+"}")
	f.Add(KindSchedule, "{schedule: '*/5 * * * *', type: PodChaos, podChaos: &a {action: pod-kill, "+anyPod+"}}")
	f.Fuzz(func(t *testing.T, kind, text string) {
		if e, err := decodeText(kind, text); err == nil && e.Network != nil {
			words, _ := e.Network.Qdisc()
			if joined := strings.Join(words, "") + e.Network.Device; strings.ContainsAny(joined, " \n;\"'$") {
				t.Errorf("%q would reach tc or nft", joined)
			}
		}
	})
}

func TestNetemBlocksAreMergedAsByChaosMesh(t *testing.T) {
	e, err := decodeText(KindNetwork, "{action: loss, loss: {loss: 7}, delay: {latency: 40ms}, mode: all, selector: {}}")
	if err != nil {
		t.Fatal(err)
	}
	words, _ := e.Network.Qdisc()
	if _, drops := e.Network.DropPercent(); drops || strings.Join(words, " ") != "netem delay 40000us 0us 0% loss 7% 0%" {
		t.Errorf("got %q; by nftables: %v", words, drops)
	}
}
