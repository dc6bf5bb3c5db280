package workload

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/samber/lo"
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
	// IsMember reports whether a pod belongs to a stateful workload, and Asks whether a driver would ask its server.
	IsMember, Asks func(*corev1.Pod) bool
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

// Find reads the database that a user has named.
func (r *Reader) Find(ctx context.Context, target state.Ref) (*Workload, error) {
	hint := state.Ballast("get roles")
	if target.Kind == state.KindPod {
		pod, err := r.Client.CoreV1().Pods(target.Namespace).Get(ctx, target.Name, metav1.GetOptions{})
		if err != nil {
			return nil, kube.ReadError(err, target, hint)
		} else if r.GroupOf(pod).Name == "" {
			return r.Of(ctx, pod)
		}
		return r.Read(ctx, target.Namespace, r.GroupOf(pod).Name)
	}
	if target.Kind == state.KindStatefulSet || target.Kind == state.KindCluster {
		if _, err := r.Client.Metadata.Resource(kube.ResourceOf(target.Kind)).Namespace(target.Namespace).Get(ctx, target.Name, metav1.GetOptions{}); err != nil {
			return nil, kube.ReadError(err, target, hint)
		}
	}
	if err := r.awaitInformers(ctx); err != nil {
		return nil, err
	}
	for _, part := range r.partsCalled(target) {
		w, err := r.Read(ctx, target.Namespace, part)
		if err != nil || target.Kind == state.KindStatefulSet || w.Name == target.Name || part == target.Name && target.Kind != state.KindRedis {
			return w, err
		}
	}
	if err := r.checkLive(target.Namespace); err != nil {
		return nil, err
	}
	return nil, state.Refuse("%s has no pods in namespace %q: check the name and -n, and that it is not scaled to zero or hibernated; %s lists what is there", target, target.Namespace, hint.In(target.Namespace).Hint())
}

// partsCalled lists the groups of pods that a target may mean, the likeliest first.
func (r *Reader) partsCalled(target state.Ref) (parts []string) {
	for _, pod := range r.Cache.Pods().List(target.Namespace) {
		group, owner := r.GroupOf(pod).Name, metav1.GetControllerOfNoCopy(pod)
		if target.Kind == state.KindStatefulSet && owner != nil && owner.Name == target.Name {
			return []string{group} // Crunchy has a StatefulSet for each member
		} else if target.Kind != state.KindStatefulSet && (group == target.Name || strings.HasPrefix(group, target.Name+"-")) {
			parts = append(parts, group)
		}
	}
	if target.Kind == state.KindStatefulSet {
		return []string{target.Name}
	}
	return slices.Compact(slices.Sorted(slices.Values(parts)))
}

// Ask reads a group of pods with one driver, and gives its word alone, whatever the pods' readiness. It is nil if the pods turn out
// to be no such database.
func (r *Reader) Ask(ctx context.Context, driver Driver, name state.Name) (*Workload, error) {
	if err := cmp.Or(r.awaitInformers(ctx), r.checkLive(name.Namespace)); err != nil {
		return nil, err
	}
	seen, err := driver.Observe(ctx, name, r.Pods().Get(name))
	if err != nil || seen.Source == "" {
		return nil, err
	}
	w := &Workload{Topology: seen, Namespace: name.Namespace, Driver: driver}
	r.complete(w, name)
	return w, nil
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
		seen.Unchecked, seen.Migrating = cmp.Or(w.Unchecked, seen.Unchecked, unreadOf(seen.Members)), cmp.Or(w.Migrating, seen.Migrating)
		seen.Target, seen.Declared, seen.Operator = cmp.Or(w.Target, seen.Target), max(w.Declared, seen.Declared), cmp.Or(w.Operator, seen.Operator)
		w.Topology = seen
		if len(seen.Members) > 0 && (seen.Source == "" || !seen.NothingRead()) {
			w.Driver = driver
			break
		}
	}
	r.complete(w, name)
	if w.Driver != nil {
		r.addPods(w, pods)
	}
	return w, nil
}

// unreadOf passes over a pod that is not Ready, which is down whatever its server would say.
func unreadOf(members []Member) error {
	for _, m := range members {
		if m.Unread != nil && (m.Pod == nil || WhyDown(m.Pod) == "") {
			return fmt.Errorf("%s could not be asked: %w", m.Name, m.Unread)
		}
	}
	return nil
}

func (r *Reader) complete(w *Workload, name state.Name) {
	w.Name, w.Unchecked = cmp.Or(w.Name, name.Name), cmp.Or(w.Unchecked, unreadOf(w.Members))
	if len(w.Parts) == 0 {
		w.Parts = []string{name.Name}
	}
	if _, found := r.Cache.StatefulSets().Get(w.Namespace, w.Parts[0]); w.Target.Name == "" {
		w.Target = state.Ref{Kind: lo.Ternary(found, state.KindStatefulSet, state.KindWorkload), Namespace: w.Namespace, Name: w.Parts[0]}
	}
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
	w.Desired = cmp.Or(w.Declared, w.Desired)
}

// AllowFault asks the gate for one pod, just before a fault is injected.
func (r *Reader) AllowFault(ctx context.Context, pod *corev1.Pod, acceptLoss bool) error {
	w, err := r.Of(ctx, pod)
	if err != nil {
		return err
	}
	return worker.Terminal(w.Gate(Change{Disruption: Injection, Members: []string{pod.Name}, AcceptLoss: acceptLoss}))
}
