package workload

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/internal/worker"
)

// Reader reads workloads live. It starts no informer until it is used.
type Reader struct {
	Client *kube.Client
	Cache  *kube.Cache
	// GroupOf names the part of a workload that a pod belongs to. The name is empty if there is none.
	GroupOf func(*corev1.Pod) state.Name
	Pods    func() *kube.Groups[state.Name, *corev1.Pod]
	// Drivers are asked in order.
	Drivers []Driver
}

// GroupPods gives Reader.Pods, an index that is made when it is first used.
func GroupPods(cache *kube.Cache, groupOf func(*corev1.Pod) state.Name) func() *kube.Groups[state.Name, *corev1.Pod] {
	return sync.OnceValue(func() *kube.Groups[state.Name, *corev1.Pod] {
		return kube.GroupBy(cache.Pods(), func(pod *corev1.Pod) []state.Name {
			if group := groupOf(pod); group.Name != "" {
				return []state.Name{group}
			}
			return nil
		})
	})
}

// Read reads the database that some parts, such as StatefulSets, belong to.
func (r *Reader) Read(ctx context.Context, namespace string, parts ...string) (*Workload, error) {
	if err := r.awaitInformers(ctx); err != nil {
		return nil, err
	}
	if err := r.checkLive(namespace); err != nil {
		return nil, err
	}
	return r.observe(ctx, state.Name{Namespace: namespace, Name: parts[0]}, r.podsOf(namespace, parts))
}

// Find reads the database of a pod or a StatefulSet that a user has named.
func (r *Reader) Find(ctx context.Context, target state.Ref) (*Workload, error) {
	if target.Kind == state.KindPod {
		pod, err := r.Client.CoreV1().Pods(target.Namespace).Get(ctx, target.Name, metav1.GetOptions{})
		if err != nil {
			return nil, kube.ReadError(err, target, state.Ballast("get roles"))
		}
		return r.Read(ctx, target.Namespace, r.GroupOf(pod).Name)
	}
	if _, err := r.Client.AppsV1().StatefulSets(target.Namespace).Get(ctx, target.Name, metav1.GetOptions{}); err != nil {
		return nil, kube.ReadError(err, target, state.Ballast("get roles"))
	}
	return r.Read(ctx, target.Namespace, target.Name)
}

// Of reads the database that a pod belongs to. Of a namespace that is not watched, it knows only that pod.
func (r *Reader) Of(ctx context.Context, pod *corev1.Pod) (*Workload, error) {
	if err := r.awaitInformers(ctx); err != nil {
		return nil, err
	}
	group := r.GroupOf(pod)
	pods := slices.DeleteFunc(r.Pods().Get(group), func(cached *corev1.Pod) bool { return cached.Name == pod.Name })
	pods = append(pods, pod)
	slices.SortFunc(pods, func(a, b *corev1.Pod) int { return state.CompareNames(a.Name, b.Name) })
	w, err := r.observe(ctx, group, pods)
	if unread := r.checkLive(pod.Namespace); err == nil && unread != nil {
		w.Desired, w.Unchecked = 0, cmp.Or(w.Unchecked, fmt.Errorf("the other members were not checked: %w", unread))
	}
	return w, err
}

func (r *Reader) awaitInformers(ctx context.Context) error {
	pods, sets := r.Cache.Pods(), r.Cache.StatefulSets()
	return cmp.Or(pods.WaitSynced(ctx), sets.WaitSynced(ctx))
}

func (r *Reader) checkLive(namespace string) error {
	if source := r.Cache.Pods().State(namespace); source != state.Live {
		return fmt.Errorf("the list of pods in %s is %s", namespace, source)
	}
	return nil
}

func (r *Reader) podsOf(namespace string, parts []string) (pods []*corev1.Pod) {
	for _, part := range parts {
		pods = append(pods, r.Pods().Get(state.Name{Namespace: namespace, Name: part})...)
	}
	return pods
}

func (r *Reader) observe(ctx context.Context, name state.Name, pods []*corev1.Pod) (*Workload, error) {
	w := &Workload{Namespace: name.Namespace}
	for _, driver := range r.Drivers {
		if len(pods) == 0 || !driver.Detect(pods) {
			continue
		}
		seen, err := driver.Observe(ctx, name, pods)
		if err != nil {
			return nil, err
		}
		// What an earlier driver could not read, or could tell without its servers, still holds.
		seen.Unchecked, seen.Migrating = cmp.Or(w.Unchecked, seen.Unchecked), cmp.Or(w.Migrating, seen.Migrating)
		w.Topology = seen
		if len(seen.Members) > 0 {
			w.Driver = driver
			break
		}
	}
	w.Name = cmp.Or(w.Name, name.Name)
	if len(w.Parts) == 0 {
		w.Parts = []string{name.Name}
	}
	if w.Driver != nil {
		r.addPods(w, pods)
	}
	return w, nil
}

// addPods sets what Kubernetes knows beside the driver's word.
func (r *Reader) addPods(w *Workload, known []*corev1.Pod) {
	for i := range w.Members {
		m := &w.Members[i]
		m.Pod, _ = r.Cache.Pods().Get(w.Namespace, m.Name)
		if at := slices.IndexFunc(known, func(pod *corev1.Pod) bool { return pod.Name == m.Name }); at >= 0 {
			m.Pod = known[at]
		}
		if m.Pod != nil {
			m.Down = cmp.Or(WhyDown(m.Pod), m.Down)
		} else {
			m.Down = "missing"
		}
	}
	for _, part := range w.Parts {
		if set, found := r.Cache.StatefulSets().Get(w.Namespace, part); found {
			w.Desired += kube.Replicas(set)
		} else {
			w.Desired += len(r.podsOf(w.Namespace, []string{part}))
		}
	}
}

// AllowFault asks the gate for one pod, just before a fault is injected.
func (r *Reader) AllowFault(ctx context.Context, pod *corev1.Pod) error {
	w, err := r.Of(ctx, pod)
	if err != nil {
		return err
	}
	return worker.Terminal(w.Gate(Change{Disruption: Fault, Members: []string{pod.Name}}))
}
