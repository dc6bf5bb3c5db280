package kube

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
)

func TestOnlyAViewShowsWhatComesFromTheMirror(t *testing.T) {
	pods := newInformer[*corev1.Pod]()
	groups := GroupBy(pods, func(pod *corev1.Pod) []string { return []string{pod.Namespace} })
	want := func(live, shown int) {
		t.Helper()
		_, found := pods.Get("shop", "a")
		if found != (live > 0) || len(pods.List("")) != live || len(groups.Get("shop")) != live {
			t.Errorf("a reconciler finds it: %v, lists %d and groups %d, want %d", found, len(pods.List("")), len(groups.Get("shop")), live)
		}
		if len(pods.View().List("")) != shown || len(groups.View().Get("shop")) != shown {
			t.Errorf("a view lists %d and groups %d, want %d", len(pods.View().List("")), len(groups.View().Get("shop")), shown)
		}
	}
	pods.put(podIn("shop", "a"), true)
	want(0, 1)
	pods.put(podIn("shop", "a"), false)
	want(1, 1)
}
