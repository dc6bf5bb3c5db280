package operator

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"

	"github.com/ballast-ops/ballast/controllers/driver/redis/pods"
	"github.com/ballast-ops/ballast/internal/kube"
)

const (
	// appliedAnnotation holds a hash of what was last asked of an object, which shows that a field was removed.
	appliedAnnotation = "ballast.ops/applied"
	// restartAnnotation is the time that `kubectl rollout restart` puts into a pod template.
	restartAnnotation = "kubectl.kubernetes.io/restartedAt"
)

// write is one change to an object.
type write struct {
	// object is what it changes.
	object string
	text   string
	run    func(context.Context) error
	// pod is set for a write to a pod, and shown tells whether a cached copy has it.
	pod   *corev1.Pod
	shown func(*corev1.Pod) bool
}

// apiWrite is a create or an update, which send makes.
func apiWrite[T metav1.Object, O any](verb, kind string, object T, send func(context.Context, T, O) (T, error), options O) *write {
	name := object.GetName()
	return &write{object: strings.ToLower(kind) + "/" + name, text: verb + " " + kind + " " + name, run: func(ctx context.Context) error {
		_, err := send(ctx, object, options)
		return err
	}}
}

// adopt makes a live object's metadata carry what is wanted, and reports whether it had to change.
func adopt(live *metav1.ObjectMeta, wanted metav1.ObjectMeta) bool {
	before := live.DeepCopy()
	live.Labels, live.Annotations = labels.Merge(live.Labels, wanted.Labels), labels.Merge(live.Annotations, wanted.Annotations)
	if metav1.GetControllerOf(live) == nil {
		live.OwnerReferences = append(live.OwnerReferences, wanted.OwnerReferences...)
	}
	return !equality.Semantic.DeepEqual(before, live)
}

func stamp[T any](meta *metav1.ObjectMeta, spec T) {
	text, _ := json.Marshal(spec) // API types always encode.
	meta.Annotations[appliedAnnotation] = fmt.Sprintf("%.8x", sha256.Sum256(text))
}

var (
	createOptions = metav1.CreateOptions{FieldManager: kube.FieldManager}
	updateOptions = metav1.UpdateOptions{FieldManager: kube.FieldManager}
)

// nextWrite returns the first object that differs from the spec, or nil. Later ones depend on earlier ones.
func (o *owned) nextWrite(r *redisResource) *write {
	if w := cmp.Or(o.passwordWrite(r), o.secretWrite(o.config, r.configSecret(o.current()))); w != nil {
		return w
	}
	labelled := !slices.ContainsFunc(o.pods, func(pod *corev1.Pod) bool { return pod.Labels[pods.RoleLabel] == "" })
	for _, role := range r.roles() {
		for _, service := range r.services(role, labelled) {
			if w := o.serviceWrite(o.services[service.Name], service); w != nil {
				return w
			}
		}
	}
	for _, role := range r.roles() {
		set := r.statefulSet(role, max(r.size(), o.podsOf(r, role)), o.current() != "", o.config.Annotations[revisionAnnotation])
		if w := o.setWrite(o.sets[role], set, o.lastRestart(set.Name)); w != nil {
			return w
		}
	}
	return nil
}

// differsFromSpec reports whether a role's pod template was written for another spec, or by an older ballast.
func (o *owned) differsFromSpec(r *redisResource, role string) bool {
	live := o.sets[role]
	if live == nil || o.config == nil {
		return false
	}
	wanted := r.statefulSet(role, 1, o.current() != "", o.config.Annotations[revisionAnnotation])
	stamp(&wanted.ObjectMeta, wanted.Spec.Template)
	return live.Annotations[appliedAnnotation] != wanted.Annotations[appliedAnnotation]
}

// podsOf returns how many pods a role has. Only a drained cluster may have fewer,
// so a StatefulSet that is made again keeps every pod that its namesake left.
func (o *owned) podsOf(r *redisResource, role string) (count int32) {
	if set := o.sets[role]; set != nil {
		return ptr.Deref(set.Spec.Replicas, 1)
	}
	for _, pod := range o.pods {
		if workload, ordinal := kube.SplitOrdinal(pod.Name); workload == r.workload(role) {
			count = max(count, int32(ordinal)+1)
		}
	}
	if r.isCluster() { // Its pods may have gone with it, leaving their shards on the PVCs.
		count = max(count, r.Status.ClusterSize)
	}
	return count
}

// lastRestart returns the latest restartAnnotation on a workload's pods, or "".
func (o *owned) lastRestart(workload string) (at string) {
	for _, pod := range o.pods {
		if pods.Workload(pod) == workload {
			at = max(at, pod.Annotations[restartAnnotation])
		}
	}
	return at
}

// passwordWrite begins a change of password by keeping the old one beside the new.
func (o *owned) passwordWrite(r *redisResource) *write {
	if _, rotating := o.rotating(); rotating || o.current() == o.wanted {
		return nil
	}
	secret := &corev1.Secret{ObjectMeta: r.meta(r.Name, map[string]string{"app": r.Name}), Data: map[string][]byte{passwordKey: []byte(o.wanted)}}
	if len(o.sets) > 0 {
		secret.Data[pods.OldPasswordKey] = []byte(o.current())
	}
	return o.secretWrite(o.password, secret)
}

func (o *owned) secretWrite(live, wanted *corev1.Secret) *write {
	if live == nil {
		wanted.Annotations[revisionAnnotation] = "1"
		return apiWrite("Create", "Secret", wanted, o.client.CoreV1().Secrets(wanted.Namespace).Create, createOptions)
	}
	live = live.DeepCopy()
	if !maps.EqualFunc(live.Data, wanted.Data, bytes.Equal) {
		revision, _ := strconv.Atoi(live.Annotations[revisionAnnotation])
		live.Data, wanted.Annotations[revisionAnnotation] = wanted.Data, strconv.Itoa(revision+1)
	}
	if !adopt(&live.ObjectMeta, wanted.ObjectMeta) {
		return nil
	}
	return apiWrite("Update", "Secret", live, o.client.CoreV1().Secrets(live.Namespace).Update, updateOptions)
}

func (o *owned) serviceWrite(live, wanted *corev1.Service) *write {
	stamp(&wanted.ObjectMeta, wanted.Spec)
	if live == nil {
		return apiWrite("Create", "Service", wanted, o.client.CoreV1().Services(wanted.Namespace).Create, createOptions)
	}
	live = live.DeepCopy()
	if changed := adopt(&live.ObjectMeta, wanted.ObjectMeta); !changed && live.Spec.Type == wanted.Spec.Type && maps.Equal(live.Spec.Selector, wanted.Spec.Selector) {
		return nil
	}
	// The API server carries node ports over by name, and drops them with the type.
	live.Spec.Type, live.Spec.Selector, live.Spec.Ports = wanted.Spec.Type, wanted.Spec.Selector, wanted.Spec.Ports
	return apiWrite("Update", "Service", live, o.client.CoreV1().Services(live.Namespace).Update, updateOptions)
}

func (o *owned) setWrite(live, wanted *appsv1.StatefulSet, lastRestart string) *write {
	stamp(&wanted.ObjectMeta, wanted.Spec.Template)
	if live == nil {
		// The pods of a StatefulSet that is made again would count as outdated without it.
		if lastRestart != "" {
			wanted.Spec.Template.Annotations[restartAnnotation] = lastRestart
		}
		return apiWrite("Create", "StatefulSet", wanted, o.client.AppsV1().StatefulSets(wanted.Namespace).Create, createOptions)
	}
	live = live.DeepCopy()
	changed := adopt(&live.ObjectMeta, wanted.ObjectMeta) || live.Spec.Template.Spec.Containers[0].Image != wanted.Spec.Template.Spec.Containers[0].Image
	if !changed && *live.Spec.Replicas == *wanted.Spec.Replicas && live.Spec.UpdateStrategy.Type == wanted.Spec.UpdateStrategy.Type {
		return nil
	}
	// Annotations of others stay, such as that of `kubectl rollout restart`, which so rolls in the safe order.
	annotations := live.Spec.Template.Annotations
	live.Spec.Replicas, live.Spec.UpdateStrategy, live.Spec.Template = wanted.Spec.Replicas, wanted.Spec.UpdateStrategy, wanted.Spec.Template
	maps.Copy(live.Spec.Template.Annotations, lo.OmitByKeys(annotations, []string{revisionAnnotation}))
	w := apiWrite("Update", "StatefulSet", live, o.client.AppsV1().StatefulSets(live.Namespace).Update, updateOptions)
	w.text += fmt.Sprintf(" (%d pods)", *live.Spec.Replicas)
	return w
}

// budget lets a drain take one pod at a time. As Ready means in sync, no shard loses both its copies.
func (r *redisResource) budget() *policyv1.PodDisruptionBudget {
	return &policyv1.PodDisruptionBudget{
		ObjectMeta: r.meta(r.Name+"-redis", map[string]string{"app": r.Name}),
		Spec: policyv1.PodDisruptionBudgetSpec{
			MaxUnavailable: new(intstr.FromInt32(1)),
			Selector:       &metav1.LabelSelector{MatchLabels: map[string]string{pods.ResourceLabel: r.Name}},
		},
	}
}

// readBudgets keeps a failure for budgetWrite, so that it holds up no healing.
func (o *owned) readBudgets(ctx context.Context, r *redisResource) {
	if !r.isCluster() {
		return
	}
	list, err := o.client.PolicyV1().PodDisruptionBudgets(r.Namespace).List(ctx, metav1.ListOptions{})
	o.budgetsUnread = err
	if err == nil {
		o.budgets = list.Items
	}
}

func (o *owned) budgetWrite(r *redisResource) *write {
	if !r.isCluster() {
		return nil
	}
	wanted := r.budget()
	if o.budgetsUnread != nil {
		return &write{object: "poddisruptionbudgets", text: "Look for a PodDisruptionBudget", run: func(context.Context) error { return o.budgetsUnread }}
	}
	i := slices.IndexFunc(o.budgets, func(b policyv1.PodDisruptionBudget) bool { return b.Name == wanted.Name && b.Labels["app"] == r.Name })
	if i >= 0 {
		live := o.budgets[i].DeepCopy()
		if !adopt(&live.ObjectMeta, wanted.ObjectMeta) && equality.Semantic.DeepEqual(live.Spec, wanted.Spec) {
			return nil
		}
		live.Spec = wanted.Spec
		return apiWrite("Update", "PodDisruptionBudget", live, o.client.PolicyV1().PodDisruptionBudgets(live.Namespace).Update, updateOptions)
	}
	// Kubernetes evicts no pod that has two budgets, so a user's own stands in for ours.
	for _, other := range o.budgets {
		selector, err := metav1.LabelSelectorAsSelector(other.Spec.Selector)
		for _, pod := range o.pods {
			if err == nil && selector.Matches(labels.Set(pod.Labels)) {
				return nil
			}
		}
	}
	return apiWrite("Create", "PodDisruptionBudget", wanted, o.client.PolicyV1().PodDisruptionBudgets(wanted.Namespace).Create, createOptions)
}
