package pods

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ballast-ops/ballast/internal/kube"
)

// RunsServers reports whether a StatefulSet's pods look like Redis servers.
func RunsServers(set *appsv1.StatefulSet) bool {
	return Server(&corev1.Pod{ObjectMeta: set.Spec.Template.ObjectMeta, Spec: set.Spec.Template.Spec}) != nil
}

// SetCount changes the number of pods.
func SetCount(ctx context.Context, client *kube.Client, set *appsv1.StatefulSet, count int) error {
	return PatchSpec(ctx, client, set, map[string]any{"replicas": count}, fmt.Sprintf("set sts/%s to %d pods", set.Name, count))
}

// PatchSpec fails if another StatefulSet has taken the name. purpose begins its error.
func PatchSpec(ctx context.Context, client *kube.Client, set *appsv1.StatefulSet, spec map[string]any, purpose string) error {
	patch, _ := json.Marshal(map[string]any{"metadata": map[string]any{"uid": set.UID}, "spec": spec}) // API types always encode.
	_, err := client.AppsV1().StatefulSets(set.Namespace).Patch(ctx, set.Name, types.StrategicMergePatchType, patch, metav1.PatchOptions{FieldManager: kube.FieldManager})
	if err != nil {
		return fmt.Errorf("%s: %w", purpose, err)
	}
	return nil
}

// NodeList is the variable in which Bitnami's cluster charts name every pod. A container resolves
// each name before it starts its server, and fails its liveness probe while one does not resolve.
type NodeList struct {
	Container, Variable string
	Hosts               []string
}

// NodeListOf returns the list in a pod spec, or nil.
func NodeListOf(spec corev1.PodSpec) *NodeList {
	server := Server(&corev1.Pod{Spec: spec})
	if server == nil {
		return nil
	}
	for _, v := range server.Env {
		if v.Name == "REDIS_NODES" || v.Name == "VALKEY_NODES" {
			return &NodeList{server.Name, v.Name, strings.FieldsFunc(v.Value, func(r rune) bool { return strings.ContainsRune(" ,;", r) })}
		}
	}
	return nil
}

// Within returns the hosts that are left once a StatefulSet has only so many pods.
func (l *NodeList) Within(set *appsv1.StatefulSet, count int) []string {
	return slices.DeleteFunc(slices.Clone(l.Hosts), func(host string) bool {
		pod, _, _ := strings.Cut(host, ".")
		workload, ordinal := kube.SplitOrdinal(pod)
		return workload == set.Name && ordinal >= kube.FirstOrdinal(set)+count
	})
}

// HasFixedAddresses reports whether the pods take their address from that list, as with the charts' externalAccess.
func HasFixedAddresses(spec corev1.PodSpec) bool {
	server := Server(&corev1.Pod{Spec: spec})
	return server != nil && slices.ContainsFunc(server.Env, func(v corev1.EnvVar) bool {
		return (v.Name == "REDIS_CLUSTER_DYNAMIC_IPS" || v.Name == "VALKEY_CLUSTER_DYNAMIC_IPS") && v.Value == "no"
	})
}
