package health

import (
	"bytes"
	"cmp"
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ballast-ops/ballast/controllers/driver/podclient"
	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/internal/worker"
)

const (
	diagnosers    = 4
	diagnoseEvery = 10 * time.Second
	// Pods of one workload mostly fail alike, so only the first few are looked into.
	podsPerWorkload = 3
	eventsKept      = 4
	logLines        = 8
	logBytes        = 16 << 10
)

// WatchDownPods reads the Events of pods that are down, and of StatefulSets that lack pods. It must
// start ahead of the role rows.
func (c *Controller) WatchDownPods() {
	c.mu.Lock()
	c.diagnoses = worker.NewQueue(c.Workers, "diagnoses", diagnosers, c.diagnose)
	c.mu.Unlock()
	c.Store.Roles.OnChange(func(before, after *state.Role) {
		if was, is := lo.FromPtr(before).Down, lo.FromPtr(after).Down; was.Reason != is.Reason {
			role := cmp.Or(after, before)
			c.diagnoses.Add(state.Ref{Kind: state.KindPod, Namespace: role.Namespace, Name: role.Pod})
		}
	})
	// A row from the mirror may not change when its pod is listed.
	c.Cache.Pods().OnState(func() {
		for _, role := range c.Store.Roles.First(c.Store.Roles.Troubled()) {
			if role.Down.Reason != "" {
				c.diagnoses.Add(state.Ref{Kind: state.KindPod, Namespace: role.Namespace, Name: role.Pod})
			}
		}
	})
	c.Cache.StatefulSets().OnChange(func(before, after *appsv1.StatefulSet) {
		if set := cmp.Or(after, before); lacksPods(before) || lacksPods(after) {
			c.diagnoses.Add(state.Ref{Kind: state.KindStatefulSet, Namespace: set.Namespace, Name: set.Name})
		}
	})
}

func lacksPods(set *appsv1.StatefulSet) bool {
	return set != nil && int(set.Status.Replicas) < kube.Replicas(set)
}

// subjectOf gives the UID of an object that needs looking into, and for a pod its row.
func (c *Controller) subjectOf(object state.Ref) (uid types.UID, role state.Role) {
	if object.Kind == state.KindStatefulSet {
		if set, _ := c.Cache.StatefulSets().Get(object.Namespace, object.Name); lacksPods(set) {
			return set.UID, state.Role{Workload: set.Name}
		}
		return "", role
	}
	pod, found := c.Cache.Pods().Get(object.Namespace, object.Name)
	if !found {
		return "", role
	}
	down := lo.Filter(c.Store.Roles.Of(c.Workloads.GroupOf(pod)), func(r state.Role, _ int) bool { return r.Down.Reason != "" && r.PausedBy == "" })
	role, _ = lo.Find(down[:min(len(down), podsPerWorkload)], func(r state.Role) bool { return r.Pod == pod.Name })
	return types.UID(role.UID), role
}

func (c *Controller) diagnose(ctx context.Context, object state.Ref) (time.Duration, error) {
	uid, role := c.subjectOf(object)
	diagnosis := state.Diagnosis{Object: object, Workload: role.Workload}
	if uid == "" {
		c.Store.Diagnoses.Delete(diagnosis.Key().ID)
		return 0, nil
	}
	if c.Client.Link.State().State == state.Offline {
		return diagnoseEvery, nil
	}
	ctx, cancel := context.WithTimeout(ctx, c.Client.Link.Timeout())
	defer cancel()
	mask := sync.OnceValue(func() *podclient.Mask { return c.maskOf(ctx, object) })
	var err error
	if diagnosis.Events, err = c.readEvents(ctx, object.Namespace, uid, mask); err != nil {
		diagnosis.Unread = append(diagnosis.Unread, "its Events: "+kube.Briefly(err))
	}
	if container := cmp.Or(role.Down.Container, role.Container); container != "" && role.Node != "" && c.focused(state.Name{Namespace: object.Namespace, Name: role.Workload}) {
		diagnosis.LogOf = lo.Ternary(role.Down.Crashed, "previous log of ", "log of ") + container
		if diagnosis.Log, err = c.readLog(ctx, object, container, role.Down.Crashed, mask); err != nil && !apierrors.IsBadRequest(err) {
			diagnosis.Unread = append(diagnosis.Unread, "its log: "+kube.Briefly(err))
		}
	}
	c.Store.Diagnoses.Put(diagnosis)
	return diagnoseEvery, nil
}

func (c *Controller) maskOf(ctx context.Context, object state.Ref) *podclient.Mask {
	if object.Kind != state.KindPod {
		return &podclient.Mask{}
	}
	pod, err := c.Client.CoreV1().Pods(object.Namespace).Get(ctx, object.Name, metav1.GetOptions{})
	if err != nil {
		return &podclient.Mask{}
	}
	return podclient.MaskOf(ctx, c.Client.CoreV1(), pod, c.ReadsSecrets)
}

func (c *Controller) readEvents(ctx context.Context, namespace string, uid types.UID, mask func() *podclient.Mask) ([]state.Warned, error) {
	events, err := c.Client.CoreV1().Events(namespace).List(ctx, metav1.ListOptions{FieldSelector: "type=Warning,involvedObject.uid=" + string(uid)})
	if err != nil {
		return nil, err
	}
	warned := lo.Map(events.Items, func(event corev1.Event, _ int) state.Warned {
		// Only these hold what a container has printed.
		masking := &podclient.Mask{}
		if event.Reason == "Unhealthy" || event.Reason == "ProbeWarning" || strings.HasSuffix(event.Reason, "Hook") {
			masking = mask()
		}
		last := lo.Latest(event.CreationTimestamp.Time, event.LastTimestamp.Time, lo.FromPtr(event.Series).LastObservedTime.Time)
		return state.Warned{Reason: state.Sanitize(event.Reason), Message: state.Shorten(masking.Apply(event.Message), 400), Last: last}
	})
	slices.SortStableFunc(warned, func(a, b state.Warned) int { return a.Last.Compare(b.Last) })
	return warned[max(0, len(warned)-eventsKept):], nil
}

func (c *Controller) readLog(ctx context.Context, pod state.Ref, container string, previous bool, mask func() *podclient.Mask) ([]string, error) {
	read := func(previous bool) ([]byte, error) {
		options := &corev1.PodLogOptions{Container: container, Previous: previous, TailLines: new(int64(logLines)), LimitBytes: new(int64(logBytes))}
		return c.Client.CoreV1().Pods(pod.Namespace).GetLogs(pod.Name, options).Do(ctx).Raw()
	}
	text, err := read(previous)
	// Until a container has started again, the run that crashed is its present one.
	if previous && (err != nil || bytes.HasPrefix(text, []byte("unable to retrieve container logs"))) {
		text, err = read(false)
	}
	if err != nil {
		return nil, err
	}
	// A secret that the limit has cut in two would not be recognised.
	if len(text) >= logBytes {
		text = text[:bytes.LastIndexByte(text, '\n')+1]
	}
	var lines []string
	for line := range strings.Lines(string(text)) {
		lines = append(lines, state.Shorten(mask().Apply(line), 300))
	}
	return lines, nil
}
