package maintenance

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
)

// pendingChanges says what a restart would take up: a newer template, and Secrets and ConfigMaps that
// have changed since a pod started. It names fields, and of values only images.
func (s *Controller) pendingChanges(ctx context.Context, pods []*corev1.Pod) (notes []string) {
	byRevision := lo.PartitionBy(pods, func(pod *corev1.Pod) string { return pod.Labels[appsv1.StatefulSetRevisionLabel] })
	for _, group := range byRevision {
		stem, _ := kube.SplitOrdinal(group[0].Name)
		set, found := s.Cache.StatefulSets().Get(group[0].Namespace, stem)
		// Under OnDelete currentRevision stays old for ever, so each pod is compared with updateRevision.
		if running := group[0].Labels[appsv1.StatefulSetRevisionLabel]; found && running != set.Status.UpdateRevision {
			notes = append(notes, fmt.Sprintf("A restart gives %s the pending template of sts/%s: %s.",
				state.JoinMax(kube.Names(group), 3), set.Name, s.templateChanges(ctx, set.Namespace, running, set.Status.UpdateRevision)))
		}
	}
	users := map[state.Ref][]*corev1.Pod{}
	for _, pod := range pods {
		for _, source := range sourcesOf(pod) {
			users[source] = append(users[source], pod)
		}
	}
	for _, source := range slices.SortedFunc(maps.Keys(users), func(a, b state.Ref) int { return strings.Compare(a.String(), b.String()) }) {
		object, err := s.Client.Metadata.Resource(corev1.SchemeGroupVersion.WithResource(source.Kind+"s")).Namespace(source.Namespace).Get(ctx, source.Name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			notes = append(notes, fmt.Sprintf("%s no longer exists, so %s may not start again.", source, users[source][0].Name))
		} else if err != nil {
			notes = append(notes, fmt.Sprintf("Whether %s has changed was not checked: %s.", source, kube.Briefly(err)))
		} else if older := lo.Filter(users[source], func(pod *corev1.Pod, _ int) bool { return dataChanged(object).After(startOf(pod)) }); len(older) > 0 {
			notes = append(notes, fmt.Sprintf("%s was changed at %s, after %s started, and a restart takes that up.", source, state.Timestamp(dataChanged(object)), state.JoinMax(kube.Names(older), 3)))
		}
	}
	return notes
}

// startOf is when the longest-running of a pod's containers read its settings.
func startOf(pod *corev1.Pod) time.Time {
	starts := lo.FilterMap(pod.Status.ContainerStatuses, func(c corev1.ContainerStatus, _ int) (time.Time, bool) {
		return lo.FromPtr(c.State.Running).StartedAt.Time, c.State.Running != nil
	})
	return lo.Latest(pod.CreationTimestamp.Time, lo.Earliest(starts...))
}

// dataChanged goes by the last write of any manager that owns some of the data.
func dataChanged(object *metav1.PartialObjectMetadata) time.Time {
	changed := object.CreationTimestamp.Time
	for _, entry := range object.ManagedFields {
		if entry.Time != nil && entry.FieldsV1 != nil && bytes.Contains(bytes.ToLower(entry.FieldsV1.GetRawBytes()), []byte(`data":`)) {
			changed = lo.Latest(changed, entry.Time.Time)
		}
	}
	return changed
}

// sourcesOf lists the Secrets and ConfigMaps that a pod needs.
func sourcesOf(pod *corev1.Pod) (sources []state.Ref) {
	add := func(kind, name string, optional *bool) {
		if name != "" && name != "kube-root-ca.crt" && !lo.FromPtr(optional) {
			sources = append(sources, state.Ref{Kind: kind, Namespace: pod.Namespace, Name: name})
		}
	}
	for _, container := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		for _, v := range container.Env {
			secret, config := lo.FromPtr(lo.FromPtr(v.ValueFrom).SecretKeyRef), lo.FromPtr(lo.FromPtr(v.ValueFrom).ConfigMapKeyRef)
			add("secret", secret.Name, secret.Optional)
			add("configmap", config.Name, config.Optional)
		}
		for _, from := range container.EnvFrom {
			secret, config := lo.FromPtr(from.SecretRef), lo.FromPtr(from.ConfigMapRef)
			add("secret", secret.Name, secret.Optional)
			add("configmap", config.Name, config.Optional)
		}
	}
	for _, volume := range pod.Spec.Volumes {
		secret, config := lo.FromPtr(volume.Secret), lo.FromPtr(volume.ConfigMap)
		add("secret", secret.SecretName, secret.Optional)
		add("configmap", config.Name, config.Optional)
		for _, source := range lo.FromPtr(volume.Projected).Sources {
			secret, config := lo.FromPtr(source.Secret), lo.FromPtr(source.ConfigMap)
			add("secret", secret.Name, secret.Optional)
			add("configmap", config.Name, config.Optional)
		}
	}
	return lo.Uniq(sources)
}

func (s *Controller) templateChanges(ctx context.Context, namespace string, revisions ...string) string {
	var templates [2]struct {
		Spec struct{ Template map[string]any }
	}
	for i, name := range revisions {
		revision, err := s.Client.AppsV1().ControllerRevisions(namespace).Get(ctx, name, metav1.GetOptions{})
		if err == nil {
			err = json.Unmarshal(revision.Data.Raw, &templates[i])
		}
		if err != nil {
			return "what differs could not be read (" + kube.Briefly(err) + ")"
		}
	}
	return state.JoinMax(differences("", templates[0].Spec.Template, templates[1].Spec.Template), 6)
}

// differences names the fields in which two decoded documents differ. It goes into lists by their items' names.
func differences(path string, before, after any) (changed []string) {
	if reflect.DeepEqual(before, after) {
		return nil
	}
	old, now := fieldsOf(before), fieldsOf(after)
	if strings.HasSuffix(path, ".image") {
		return []string{fmt.Sprintf("%s (%v to %v)", path, before, after)}
	} else if len(old)+len(now) == 0 || old == nil && before != nil || now == nil && after != nil || (before == nil || after == nil) && strings.Count(path, ".") > 3 {
		return []string{path}
	}
	for _, name := range slices.Sorted(slices.Values(lo.UniqKeys(old, now))) {
		changed = append(changed, differences(strings.TrimPrefix(path+"."+name, "."), old[name], now[name])...)
	}
	return changed
}

func fieldsOf(value any) map[string]any {
	items, isList := value.([]any)
	if !isList {
		fields, _ := value.(map[string]any)
		return fields
	}
	fields := map[string]any{}
	for _, item := range items {
		name, named := fieldsOf(item)["name"].(string)
		if !named {
			return nil
		}
		fields[name] = item
	}
	return fields
}
