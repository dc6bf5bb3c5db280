package chaos

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/ballast-ops/ballast/controllers/chaos/spec"
	"github.com/ballast-ops/ballast/controllers/workload/fault"
	"github.com/ballast-ops/ballast/internal/state"
)

const (
	injectAnnotation = "chaos-mesh.org/inject"
	// maxRecords keeps the records and their annotation within what an object can hold.
	maxRecords = 1000
)

// podSelector chooses an experiment's targets.
type podSelector struct {
	*Config
	resolve func(ctx context.Context, network, host string) ([]netip.Addr, error)
}

// mayReach keeps whoever can write an experiment in one namespace from breaking pods in another.
func (s *podSelector) mayReach(ctx context.Context, home, namespace string) error {
	if namespace == home || s.AllowCrossNamespace {
		return nil
	}
	stored, err := s.Client.CoreV1().Namespaces().Get(ctx, namespace, metav1.GetOptions{})
	if err != nil && !apierrors.IsNotFound(err) && !apierrors.IsForbidden(err) {
		return err
	}
	if err != nil || stored.Annotations[injectAnnotation] != "enabled" {
		return fmt.Errorf("it reaches namespace %s from %s: annotate that namespace %s=enabled, or pass --allow-cross-namespace", namespace, home, injectAnnotation)
	}
	return nil
}

func (s *podSelector) nodesOf(ctx context.Context, selector *spec.Selector) ([]string, error) {
	if !selector.UsesNodes() {
		return nil, nil
	}
	nodes, names := s.Client.CoreV1().Nodes(), slices.Clone(selector.Nodes)
	for _, name := range selector.Nodes {
		if _, err := nodes.Get(ctx, name, metav1.GetOptions{}); apierrors.IsNotFound(err) {
			return nil, fmt.Errorf("selector.nodes: there is no node %q", name)
		}
	}
	if len(selector.NodeSelectors) > 0 {
		matching, err := nodes.List(ctx, metav1.ListOptions{LabelSelector: labels.SelectorFromSet(selector.NodeSelectors).String()})
		if err != nil {
			return nil, fmt.Errorf("selector.nodeSelectors: %w", err)
		}
		for _, node := range matching.Items {
			names = append(names, node.Name)
		}
	}
	return names, nil
}

// candidates reads live the pods that a selector allows, and names those that it must spare.
func (s *podSelector) candidates(ctx context.Context, home string, selector *spec.Selector) (pods []*corev1.Pod, spared []string, err error) {
	nodes, err := s.nodesOf(ctx, selector)
	if err != nil {
		return nil, nil, err
	}
	byLabels, _ := selector.Labels() // checked by Decode
	for _, namespace := range selector.Scope() {
		if err := s.mayReach(ctx, home, namespace); err != nil {
			return nil, nil, err
		}
		options := metav1.ListOptions{LabelSelector: byLabels.String()}
		if named := selector.Pods[namespace]; len(named) == 1 {
			options.FieldSelector = "metadata.name=" + named[0]
		}
		list, err := s.Client.CoreV1().Pods(namespace).List(ctx, options)
		if err != nil {
			return nil, nil, err
		}
		for i := range list.Items {
			if pod := &list.Items[i]; !selector.Matches(pod, nodes) || pod.Labels[fault.RestoreLabel] != "" {
				continue
			} else if pod.Labels[fault.ProtectedLabel] == "true" {
				spared = append(spared, pod.Name)
			} else {
				pods = append(pods, pod)
			}
		}
	}
	if len(pods) == 0 && len(spared) > 0 {
		return nil, nil, fmt.Errorf("every matching pod is labelled %s=true: %s", fault.ProtectedLabel, state.JoinMax(spared, 5))
	} else if len(pods) == 0 {
		return nil, nil, fmt.Errorf("%w %s; check it with kubectl get pods --show-labels", errNoMatch, selector)
	}
	return pods, spared, nil
}

var errNoMatch = errors.New("no pod matches")

// pick is the pods that one selector has drawn.
type pick struct {
	spec.KeyedChoice
	pods   []*corev1.Pod
	spared []string
	// absent are the pods that the selector names and that do not exist.
	absent []string
}

// most is how many of a Schedule's candidates one run can draw.
func (p pick) most() int {
	worst := spec.Choice{Mode: p.Mode, Value: p.Value}
	if worst.Mode == "random-max-percent" {
		worst.Mode = "fixed-percent"
	}
	drawn, _ := worst.Draw(p.pods, rand.New(rand.NewPCG(0, 0))) // a failure draws none
	return len(drawn)
}

func absentFrom(selector *spec.Selector, pods []*corev1.Pod, spared []string) (absent []string) {
	for namespace, names := range selector.Pods {
		for _, name := range names {
			if !slices.Contains(spared, name) && !slices.ContainsFunc(pods, func(pod *corev1.Pod) bool { return pod.Namespace == namespace && pod.Name == name }) {
				absent = append(absent, namespace+"/"+name)
			}
		}
	}
	slices.Sort(absent)
	return absent
}

// pickAll draws for each selector, or with draw false gives all its candidates.
func (s *podSelector) pickAll(ctx context.Context, home string, e spec.Experiment, draw bool) ([]pick, error) {
	var picks []pick
	var candidates [][]*corev1.Pod
	random := rand.New(rand.NewPCG(rand.Uint64(), rand.Uint64()))
	for _, choice := range e.Choices() {
		p := pick{KeyedChoice: choice}
		var err error
		p.pods, p.spared, err = s.candidates(ctx, home, choice.Selector)
		p.absent = absentFrom(choice.Selector, p.pods, p.spared)
		candidates = append(candidates, p.pods)
		if err == nil && draw {
			p.pods, err = choice.Draw(p.pods, random)
		}
		if err != nil {
			return nil, err
		}
		picks = append(picks, p)
	}
	if len(picks) == 2 && len(e.Network.ExternalTargets) == 0 {
		return picks, separate(picks, candidates, random)
	}
	return picks, nil
}

// separate draws again where both ends of a network fault are the same one pod, which would cut nothing.
func separate(ends []pick, candidates [][]*corev1.Pod, random *rand.Rand) error {
	if len(ends[0].pods) > 1 || len(ends[1].pods) > 1 || ends[0].pods[0].UID != ends[1].pods[0].UID {
		return nil
	}
	same := ends[0].pods[0]
	for _, i := range []int{1, 0} {
		if others := slices.DeleteFunc(slices.Clone(candidates[i]), func(pod *corev1.Pod) bool { return pod.UID == same.UID }); len(others) > 0 {
			ends[i].pods = []*corev1.Pod{others[random.IntN(len(others))]}
			return nil
		}
	}
	return fmt.Errorf("selector and target both match only %s, and a pod cannot be cut off from itself; change one of them", same.Name)
}

// choose makes an experiment's records.
func (s *podSelector) choose(ctx context.Context, o *object) *selection {
	e, err := o.experiment()
	if err != nil {
		return &selection{err: err}
	}
	picks, err := s.pickAll(ctx, o.Namespace, e, true)
	if err != nil {
		return &selection{err: err}
	}
	chosen := recordsFor(e, picks)
	chosen.targets.Spec = hash(o.Spec)
	if chosen.err == nil && e.Network != nil {
		chosen.targets.External, chosen.err = s.resolveAll(ctx, e.Network.ExternalTargets)
	}
	return chosen
}

func recordsFor(e spec.Experiment, picks []pick) *selection {
	chosen := &selection{targets: targets{Version: targetsVersion, Records: map[string]target{}}}
	add := func(r record, t target) {
		r.Phase = state.NotInjected
		chosen.records, chosen.targets.Records[r.key()] = append(chosen.records, r), t
	}
	names, perContainer := e.Containers()
	for _, p := range picks {
		for _, pod := range p.pods {
			r, t := record{ID: pod.Namespace + "/" + pod.Name, SelectorKey: p.Key}, target{UID: pod.UID}
			if e.Network != nil {
				t.IP = pod.Status.PodIP
				if pod.Spec.HostNetwork {
					return &selection{err: fmt.Errorf("pod %s uses the host's network, so a network fault would hit its whole node; leave it out", pod.Name)}
				} else if t.IP == "" {
					return &selection{err: fmt.Errorf("pod %s has no address yet; wait for it, or add podPhaseSelectors: [Running]", pod.Name)}
				}
			}
			if !perContainer {
				add(r, t)
				continue
			}
			for i, container := range fault.Containers(pod) {
				if slices.Contains(names, container.Name) || len(names) == 0 && i == 0 {
					t.ContainerID = ""
					if status := fault.StatusOf(pod, container.Name); e.Pod != nil && status.State.Running != nil {
						t.ContainerID = status.ContainerID
					}
					add(record{ID: r.ID + "/" + container.Name, SelectorKey: p.Key}, t)
				}
			}
		}
	}
	if len(chosen.records) == 0 {
		chosen.err = fmt.Errorf("no chosen pod has a container named %s; check containerNames", state.JoinMax(names, 5))
	} else if len(chosen.records) > maxRecords {
		chosen.err = fmt.Errorf("it has %d targets, and the limit is %d; narrow the selector", len(chosen.records), maxRecords)
	}
	return chosen
}

func (s *podSelector) resolveAll(ctx context.Context, externals []string) ([]fault.Peer, error) {
	var peers []fault.Peer
	for _, text := range externals {
		external, _ := spec.ParseExternal(text) // checked by Decode
		if external.Host == "" {
			peers = append(peers, fault.Peer{Prefix: external.Prefix, Port: external.Port})
			continue
		}
		addresses, err := s.resolve(ctx, "ip4", external.Host)
		if err != nil || len(addresses) == 0 {
			return nil, fmt.Errorf("externalTargets: %s cannot be resolved from where ballast runs (%w); give its address instead", external.Host, err)
		}
		for _, address := range addresses {
			peers = append(peers, fault.Peer{Prefix: netip.PrefixFrom(address.Unmap(), 32), Port: external.Port})
		}
	}
	return peers, nil
}
