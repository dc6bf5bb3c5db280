package timeline

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/internal/worker"
)

// WatchKubernetes records the evictions, restarts, rollouts and cordons that concern a database.
func WatchKubernetes(c Config) {
	c.Cache.Pods().OnChange(func(before, after *corev1.Pod) {
		if before != nil && after != nil && before.UID == after.UID {
			c.podChanged(before, after)
		}
	})
	c.Cache.StatefulSets().OnChange(func(before, after *appsv1.StatefulSet) {
		if before != nil && after != nil && before.UID == after.UID {
			c.setChanged(before, after)
		}
	})
	c.Workers.Go("watching cordons", func(ctx context.Context) {
		for cordons := (cordons{c, map[string][]state.Name{}}); ; {
			// Nodes need a cluster-wide permission. Without it there are simply no cordons.
			if worker.Sleep(ctx, lo.Ternary(apierrors.IsForbidden(cordons.watch(ctx)), time.Hour, 5*time.Second)) != nil {
				return
			}
		}
	})
}

// record passes over what a list has brought up to date, since that did not happen now.
func (c Config) record(event state.Event, format string, args ...any) {
	if event.Workload != "" && c.Store.Status().Observing() {
		event.Time, event.System, event.Text = time.Now(), state.SystemKubernetes, fmt.Sprintf(format, args...)
		c.Store.Record(event)
	}
}

func disruptionOf(pod *corev1.Pod) string {
	return lo.FindOrElse(pod.Status.Conditions, corev1.PodCondition{}, func(c corev1.PodCondition) bool { return c.Type == corev1.DisruptionTarget }).Reason
}

func (c Config) podChanged(before, after *corev1.Pod) {
	about := func(kind state.EventKind) state.Event {
		return state.Event{Namespace: after.Namespace, Workload: c.WorkloadOf(after), Object: "pod/" + after.Name, Kind: kind}
	}
	if why := disruptionOf(after); why != "" && disruptionOf(before) == "" {
		c.record(about(state.EventEviction), "evicted from node %s (%s)", after.Spec.NodeName, why)
	} else if why == "" && after.DeletionTimestamp != nil && before.DeletionTimestamp == nil {
		c.record(about(state.EventDeletion), "deleted, on node %s", cmp.Or(after.Spec.NodeName, "(none)"))
	}
	for _, now := range after.Status.ContainerStatuses {
		if slices.ContainsFunc(before.Status.ContainerStatuses, func(old corev1.ContainerStatus) bool {
			return old.Name == now.Name && old.RestartCount < now.RestartCount
		}) {
			how := ""
			if ended := now.LastTerminationState.Terminated; ended != nil {
				how = fmt.Sprintf(", after exit code %d (%s)", ended.ExitCode, ended.Reason)
			}
			c.record(about(state.EventRestart), "container %s restarted%s", now.Name, how)
		}
	}
}

func (c Config) setChanged(before, after *appsv1.StatefulSet) {
	event := state.Event{Namespace: after.Namespace, Workload: after.Name, Object: "sts/" + after.Name, Kind: state.EventRollout}
	was, is := before.Status, after.Status
	switch {
	case was.UpdateRevision != is.UpdateRevision && was.UpdateRevision != "":
		waits := after.Spec.UpdateStrategy.Type == appsv1.OnDeleteStatefulSetStrategyType
		c.record(event, "%s: revision %s", lo.Ternary(waits, "its template changed, for each pod's next restart", "rollout began"), is.UpdateRevision)
	case was.CurrentRevision != is.CurrentRevision && is.CurrentRevision == is.UpdateRevision && was.CurrentRevision != "":
		c.record(event, "rollout ended: revision %s", is.UpdateRevision)
	}
}

// cordons knows, for each node that was seen to be cordoned, the workloads that ran there then.
type cordons struct {
	Config
	concerned map[string][]state.Name
}

// watch asks only for the cordoned nodes, so that it hears nothing of the others.
func (c cordons) watch(ctx context.Context) error {
	nodes, only := c.Client.Metadata.Resource(kube.ResourceOf(state.KindNode)), metav1.ListOptions{FieldSelector: "spec.unschedulable=true"}
	for {
		list, err := nodes.List(ctx, only)
		if err != nil {
			return err
		}
		from := only
		from.ResourceVersion = list.ResourceVersion
		changes, err := nodes.Watch(ctx, from)
		if err != nil {
			return err
		}
		for change := range changes.ResultChan() {
			if node, isNode := change.Object.(*metav1.PartialObjectMetadata); isNode && change.Type != watch.Modified {
				c.note(node, change.Type == watch.Added)
			}
		}
		if err := worker.Sleep(ctx, time.Second); err != nil {
			return err
		}
	}
}

func (c cordons) note(node *metav1.PartialObjectMetadata, cordoned bool) {
	for _, pod := range c.Cache.Pods().List("") {
		if pod.Spec.NodeName == node.Name {
			c.concerned[node.Name] = append(c.concerned[node.Name], state.Name{Namespace: pod.Namespace, Name: c.WorkloadOf(pod)})
		}
	}
	for _, name := range lo.Uniq(c.concerned[node.Name]) {
		event := state.Event{ID: fmt.Sprint("cordon/", node.UID, node.ResourceVersion, name), Namespace: name.Namespace, Workload: name.Name, Object: "node/" + node.Name, Kind: state.EventCordon}
		c.record(event, lo.Ternary(cordoned, "cordoned, with a pod of %s on it", "no longer cordoned, or gone; it had a pod of %s"), name.Name)
	}
	if !cordoned {
		delete(c.concerned, node.Name)
	}
}
