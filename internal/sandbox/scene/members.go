package scene

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ballast-ops/ballast/internal/sandbox/loop"
	"github.com/ballast-ops/ballast/internal/worker"
)

const (
	leader   = "leader"
	follower = "follower"
)

// members stands in for a replicated database whose pods report their roles as Events.
type members struct {
	cluster  *loop.Cluster
	set      *appsv1.StatefulSet
	queue    loop.Queue
	election election
	reported []report
	complete atomic.Bool // Every member has reported once.
}

type report struct{ run, role string }

func startMembers(ctx context.Context, group *worker.Group, cluster *loop.Cluster, set *appsv1.StatefulSet) error {
	m := &members{cluster: cluster, set: set, reported: make([]report, *set.Spec.Replicas)}
	err := loop.Until(ctx, "the first member of "+set.Name, func() error {
		m.election.leaderRun = runOf(m.pod(0))
		if m.election.leaderRun == "" {
			return errors.New("it is not ready")
		}
		return nil
	})
	if err != nil {
		return err
	}
	m.queue = loop.NewQueue(group, "election", 1, m.reconcile)
	cluster.Pods.OnChange(func(key string, _ *corev1.Pod) {
		if strings.HasPrefix(key, set.Namespace+"/"+set.Name+"-") {
			m.queue.Add(set.Name)
		}
	})
	return loop.Until(ctx, "the roles of "+set.Name, func() error {
		if !m.complete.Load() {
			return errors.New("a member has not reported")
		}
		return nil
	})
}

func (m *members) pod(ordinal int) *corev1.Pod {
	pod, _ := m.cluster.Pods.Get(fmt.Sprintf("%s/%s-%d", m.set.Namespace, m.set.Name, ordinal))
	return pod
}

func runOf(pod *corev1.Pod) string {
	if pod == nil || pod.DeletionTimestamp != nil || len(pod.Status.ContainerStatuses) == 0 || !pod.Status.ContainerStatuses[0].Ready {
		return ""
	}
	return pod.Status.ContainerStatuses[0].ContainerID
}

func (m *members) reconcile(ctx context.Context, key string) error {
	pods, runs := make([]*corev1.Pod, len(m.reported)), make([]string, len(m.reported))
	for i := range pods {
		pods[i] = m.pod(i)
		runs[i] = runOf(pods[i])
	}
	if wait := m.election.step(runs, time.Now()); wait > 0 {
		m.queue.AddAfter(key, wait)
	}
	allUp := true
	for i, pod := range pods {
		current := report{runs[i], m.election.role(i)}
		if current.run == "" {
			allUp = false
		} else if current != m.reported[i] {
			event := roleEvent(pod, m.reported[i].role, current.role)
			if _, err := m.cluster.Client.CoreV1().Events(pod.Namespace).Create(ctx, event, metav1.CreateOptions{}); err != nil {
				return err
			}
			m.reported[i] = current
		}
	}
	if allUp {
		m.complete.Store(true)
	}
	return nil
}

func roleEvent(pod *corev1.Pod, was, role string) *corev1.Event {
	now := metav1.NowMicro()
	return &corev1.Event{
		ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprintf("%s.%x", pod.Name, now.UnixNano())},
		InvolvedObject: corev1.ObjectReference{
			APIVersion: "v1", Kind: "Pod", Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID, FieldPath: "spec.containers{db}",
		},
		Type:                corev1.EventTypeNormal,
		Reason:              "checkRole",
		Action:              "checkRole",
		Message:             fmt.Sprintf(`{"event":"Success","operation":"checkRole","originalRole":%q,"role":%q}`, was, role),
		EventTime:           now,
		ReportingController: "sandbox.ballast.ops/member",
		ReportingInstance:   pod.Name,
	}
}

const electionTimeout = 1500 * time.Millisecond

// election decides who leads. A member is known by its run, which names one
// start of its container and is empty while the member is down.
type election struct {
	leader    int
	leaderRun string // Empty while nobody leads.
	lostAt    time.Time
}

// step takes in the members' runs. It returns how long to wait before the next
// step, or 0 when only a change of the members can matter.
func (e *election) step(runs []string, now time.Time) time.Duration {
	if e.leaderRun != "" {
		if runs[e.leader] == e.leaderRun {
			return 0
		}
		e.leaderRun, e.lostAt = "", now
	}
	if left := e.lostAt.Add(electionTimeout).Sub(now); left > 0 {
		return left
	}
	// The old leader comes last, so that it follows even when it is back at once.
	var up []int
	for i := range runs {
		if member := (e.leader + 1 + i) % len(runs); runs[member] != "" {
			up = append(up, member)
		}
	}
	if len(up) > len(runs)/2 {
		e.leader, e.leaderRun = up[0], runs[up[0]]
	}
	return 0
}

func (e *election) role(member int) string {
	if e.leaderRun != "" && member == e.leader {
		return leader
	}
	return follower
}
