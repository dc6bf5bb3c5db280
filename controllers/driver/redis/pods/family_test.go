package pods

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestAResourceGoesBeforeAWorkloadOfItsName(t *testing.T) {
	podOf := func(set string, labels map[string]string) *corev1.Pod {
		owner := metav1.OwnerReference{Kind: "StatefulSet", Name: set, Controller: new(true)}
		return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: set + "-0", Labels: labels, OwnerReferences: []metav1.OwnerReference{owner}}}
	}
	all := []*corev1.Pod{podOf("carts", nil), podOf("carts-master", map[string]string{ResourceLabel: "carts"}), podOf("queue", nil)}
	for name, want := range map[string]string{"carts": "carts-master", "queue": "queue", "other": ""} {
		if got := WorkloadCalled(all, name); got != want {
			t.Errorf("redis/%s is %q, want %q", name, got, want)
		}
	}
}
