package spec

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"
)

// Choice is a selector with the mode that draws from its pods.
type Choice struct {
	Selector *Selector `json:"selector"`
	Mode     string    `json:"mode"`
	Value    string    `json:"value,omitempty"`
}

// Selector describes candidate pods. If Pods is set, every other field is ignored.
type Selector struct {
	Pods                map[string][]string               `json:"pods,omitempty"`
	Namespaces          []string                          `json:"namespaces,omitempty"`
	LabelSelectors      map[string]string                 `json:"labelSelectors,omitempty"`
	ExpressionSelectors []metav1.LabelSelectorRequirement `json:"expressionSelectors,omitempty"`
	AnnotationSelectors map[string]string                 `json:"annotationSelectors,omitempty"`
	FieldSelectors      map[string]string                 `json:"fieldSelectors,omitempty"`
	Nodes               []string                          `json:"nodes,omitempty"`
	NodeSelectors       map[string]string                 `json:"nodeSelectors,omitempty"`
	PodPhaseSelectors   []string                          `json:"podPhaseSelectors,omitempty"`
}

func (c *Choice) check(namespace string) error {
	if c.Selector == nil {
		return invalid("selector", "it is required; write {} to mean the whole namespace")
	}
	if err := under("selector", c.Selector.check(namespace)); err != nil {
		return err
	}
	value, err := strconv.Atoi(c.Value)
	switch c.Mode {
	case "fixed":
		if err != nil || value < 1 {
			return invalid("value", "mode fixed needs a whole number above 0, not %q", c.Value)
		}
	case "fixed-percent", "random-max-percent":
		if err != nil || value < 1 || value > 100 {
			return invalid("value", "mode %s needs a whole number from 1 to 100, not %q", c.Mode, c.Value)
		}
	}
	return oneOf("mode", c.Mode, "one", "all", "fixed", "fixed-percent", "random-max-percent")
}

func (s *Selector) check(namespace string) error {
	// With no webhook to do this, an empty list would mean the whole cluster.
	if len(s.Namespaces) == 0 && len(s.Pods) == 0 {
		s.Namespaces = []string{namespace}
	}
	for _, name := range s.Scope() {
		if len(validation.IsDNS1123Label(name)) > 0 {
			return invalid("namespaces", "%q is not a namespace's name", name)
		}
	}
	if _, err := s.Labels(); err != nil {
		return invalid("labelSelectors", "with expressionSelectors: %v", err)
	}
	if _, err := labels.ValidatedSelectorFromSet(s.NodeSelectors); err != nil {
		return invalid("nodeSelectors", "%v", err)
	}
	for field := range s.FieldSelectors {
		if err := oneOf("fieldSelectors", field, slices.Sorted(maps.Keys(fieldsOf(&corev1.Pod{})))...); err != nil {
			return err
		}
	}
	for _, phase := range s.PodPhaseSelectors {
		if err := oneOf("podPhaseSelectors", strings.TrimPrefix(phase, "!"), "Pending", "Running", "Succeeded", "Failed", "Unknown"); err != nil {
			return err
		}
	}
	return nil
}

// Scope lists the namespaces that the selector reaches.
func (s *Selector) Scope() []string {
	if len(s.Pods) > 0 {
		return slices.Sorted(maps.Keys(s.Pods))
	}
	return slices.Compact(slices.Sorted(slices.Values(s.Namespaces)))
}

// Labels is the part of the selector that the API server can apply.
func (s *Selector) Labels() (labels.Selector, error) {
	if len(s.Pods) > 0 {
		return labels.Everything(), nil
	}
	return metav1.LabelSelectorAsSelector(&metav1.LabelSelector{MatchLabels: s.LabelSelectors, MatchExpressions: s.ExpressionSelectors})
}

// UsesNodes reports whether Matches needs the names of nodes.
func (s *Selector) UsesNodes() bool { return len(s.Pods) == 0 && len(s.Nodes)+len(s.NodeSelectors) > 0 }

func fieldsOf(pod *corev1.Pod) map[string]string {
	return map[string]string{
		"metadata.name": pod.Name, "metadata.namespace": pod.Namespace, "spec.nodeName": pod.Spec.NodeName,
		"spec.restartPolicy": string(pod.Spec.RestartPolicy), "spec.schedulerName": pod.Spec.SchedulerName,
		"spec.serviceAccountName": pod.Spec.ServiceAccountName, "status.phase": string(pod.Status.Phase),
		"status.podIP": pod.Status.PodIP, "status.nominatedNodeName": pod.Status.NominatedNodeName,
	}
}

func holdsAll(have, want map[string]string) bool {
	for key, value := range want {
		if got, ok := have[key]; !ok || got != value {
			return false
		}
	}
	return true
}

// Matches reports whether a pod is a candidate. nodes is the union of Nodes and NodeSelectors.
// Pods that have completed or are terminating count only where they are asked for.
func (s *Selector) Matches(pod *corev1.Pod, nodes []string) bool {
	if len(s.Pods) > 0 {
		return slices.Contains(s.Pods[pod.Namespace], pod.Name)
	}
	phase := string(pod.Status.Phase)
	named := slices.Contains(s.PodPhaseSelectors, phase) || s.FieldSelectors["status.phase"] == phase
	anyNamed := slices.ContainsFunc(s.PodPhaseSelectors, func(p string) bool { return !strings.HasPrefix(p, "!") })
	completed := pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
	byLabels, err := s.Labels()
	return err == nil && byLabels.Matches(labels.Set(pod.Labels)) &&
		slices.Contains(s.Namespaces, pod.Namespace) && pod.DeletionTimestamp == nil &&
		holdsAll(pod.Annotations, s.AnnotationSelectors) && holdsAll(fieldsOf(pod), s.FieldSelectors) &&
		(!s.UsesNodes() || slices.Contains(nodes, pod.Spec.NodeName)) &&
		!slices.Contains(s.PodPhaseSelectors, "!"+phase) && (slices.Contains(s.PodPhaseSelectors, phase) || !anyNamed) && (named || !completed)
}

// ErrDrewNone is the honest outcome of random-max-percent now and then.
var ErrDrewNone = errors.New("random-max-percent drew 0 pods, so there is nothing to inject")

// Draw picks from the candidates by the mode, and returns the picks by name.
func (c *Choice) Draw(candidates []*corev1.Pod, random *rand.Rand) ([]*corev1.Pod, error) {
	n := len(candidates)
	value, _ := strconv.Atoi(c.Value) // checked where the mode needs it
	count := n
	switch c.Mode {
	case "one":
		count = 1
	case "fixed":
		count = value
	case "fixed-percent":
		count = (n*value + 99) / 100
	case "random-max-percent":
		count = (n*random.IntN(value+1) + 99) / 100
	}
	if count == 0 {
		return nil, ErrDrewNone
	}
	picks := slices.Clone(candidates)
	random.Shuffle(n, func(i, j int) { picks[i], picks[j] = picks[j], picks[i] })
	picks = picks[:min(count, n)]
	slices.SortFunc(picks, func(a, b *corev1.Pod) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(len(a.Name), len(b.Name)), cmp.Compare(a.Name, b.Name))
	})
	return picks, nil
}

// Pin makes the choice exactly these pods, for whoever reconciles it.
func (c *Choice) Pin(pods []*corev1.Pod) {
	names := map[string][]string{}
	for _, pod := range pods {
		names[pod.Namespace] = append(names[pod.Namespace], pod.Name)
	}
	*c = Choice{Selector: &Selector{Pods: names}, Mode: "all"}
}

func (s *Selector) String() string {
	if len(s.Pods) > 0 {
		return fmt.Sprintf("the pods named in %s", strings.Join(s.Scope(), ", "))
	}
	text := "the selector"
	if byLabels, err := s.Labels(); err == nil && !byLabels.Empty() {
		text += fmt.Sprintf(" (%.200s)", byLabels)
	}
	return text + " in " + strings.Join(s.Scope(), ", ")
}
