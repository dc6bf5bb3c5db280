package volumes

import (
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

func TestAPlanCoversOnlyItsOwnClaims(t *testing.T) {
	p := plan{Set: "db", Volume: "data", Skip: []string{"data-db-2"}}
	for name, want := range map[string]bool{
		"data-db-0": true, "data-db-17": true, "data-db-2": false, "data-db-1-0": false, "data-db-old-0": false,
		"wal-db-0": false, "data-db-01": false, "data-db-": false, "data-db": false, "0": false,
	} {
		if p.covers(name) != want {
			t.Errorf("covers(%q) is not %v", name, want)
		}
	}
}

func TestQuotaChargesOnlyWhatIsNew(t *testing.T) {
	quota := corev1.ResourceQuota{}
	quota.Spec.Hard = corev1.ResourceList{"standard.storageclass.storage.k8s.io/requests.storage": storageOf("50Gi")["storage"]}
	quota.Status.Used = corev1.ResourceList{"standard.storageclass.storage.k8s.io/requests.storage": storageOf("40Gi")["storage"]}
	claims := []*claim{bound("10Gi", "10Gi"), bound("10Gi", "10Gi", inClass("fast")), bound("10Gi", "10Gi", driverSays("", "30Gi", "", 0))}
	if err := overQuota(quota, claims, to("20Gi", "").goal); err != nil {
		t.Error(err)
	}
	if err := overQuota(quota, claims, to("21Gi", "").goal); err == nil || !strings.Contains(err.Error(), "need 11Gi more") {
		t.Errorf("got %v", err)
	}
}

func TestTheToolThatHoldsTheOldSizeIsNamed(t *testing.T) {
	for want, meta := range map[string]metav1.ObjectMeta{
		"":                         {Labels: map[string]string{"app.kubernetes.io/instance": "shop"}},
		"Helm release shop":        {Annotations: map[string]string{"meta.helm.sh/release-name": "shop"}},
		"Argo CD application shop": {Annotations: map[string]string{"argocd.argoproj.io/tracking-id": "shop:apps/StatefulSet:a/db"}},
		"Flux Kustomization shop":  {Labels: map[string]string{"kustomize.toolkit.fluxcd.io/name": "shop"}},
		"Flux HelmRelease shop":    {Labels: map[string]string{"helm.toolkit.fluxcd.io/name": "shop", "app.kubernetes.io/managed-by": "Helm"}},
	} {
		if got := sourceOf(&meta); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestASetThatOnlyHelmInstalledHasNoManager(t *testing.T) {
	set := &appsv1.StatefulSet{ObjectMeta: metav1.ObjectMeta{
		Labels:      map[string]string{"app.kubernetes.io/instance": "shop", "app.kubernetes.io/managed-by": "Helm", "application": "spilo"},
		Annotations: map[string]string{helmRelease: "shop"},
	}}
	if by := managerOf(set); by != nil {
		t.Errorf("got %+v", by)
	}
}

func TestAWaitNamesItsPodsAndSaysWhetherItCanEnd(t *testing.T) {
	pod := func(name, revision string, ready corev1.ConditionStatus) corev1.Pod {
		return corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{appsv1.StatefulSetRevisionLabel: revision}},
			Status:     corev1.PodStatus{Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: ready}}},
		}
	}
	for want, c := range map[string]struct {
		partition int32
		pods      []corev1.Pod
	}{
		"with db-0 still to be replaced; waiting will end it":        {0, []corev1.Pod{pod("db-0", "a", "True"), pod("db-1", "b", "True")}},
		"waiting ends only once db-1 is Ready":                       {0, []corev1.Pod{pod("db-0", "a", "True"), pod("db-1", "b", "False")}},
		"keeps db-0 on the old template, so waiting will not end it": {1, []corev1.Pod{pod("db-0", "a", "True"), pod("db-1", "b", "True")}},
		"with db-2 still to go; waiting will end it":                 {0, []corev1.Pod{pod("db-0", "b", "True"), pod("db-2", "b", "False")}},
	} {
		set := &appsv1.StatefulSet{Spec: appsv1.StatefulSetSpec{Replicas: new(int32(2))}, Status: appsv1.StatefulSetStatus{UpdateRevision: "b"}}
		set.Spec.UpdateStrategy.RollingUpdate = &appsv1.RollingUpdateStatefulSetStrategy{Partition: &c.partition}
		if got := explainRollout(set, c.pods); !strings.Contains(got.reason, want) || got.endless != (c.partition > 0) {
			t.Errorf("got %+v, want %q", got, want)
		}
	}
}

func TestTheSuccessorKeepsFieldsThatThisProgramDoesNotKnow(t *testing.T) {
	const spec = `"spec":{"novel":1,"template":{"spec":{"novel":2}},"volumeClaimTemplates":[{"metadata":{"name":"data"},"spec":{"resources":{"requests":{"storage":"SIZE"}}}}]}`
	whole := &unstructured.Unstructured{}
	if err := whole.UnmarshalJSON([]byte(`{"kind":"StatefulSet","metadata":{"name":"db","uid":"1","resourceVersion":"2","finalizers":["orphan"]},"status":{"replicas":1},` + strings.Replace(spec, "SIZE", "1Gi", 1) + `}`)); err != nil {
		t.Fatal(err)
	}
	old, err := manifestOf(whole)
	if err != nil {
		t.Fatal(err)
	}
	next, err := old.successor("data", to("2Gi", "").goal)
	if err != nil {
		t.Fatal(err)
	}
	got, err := next.MarshalJSON()
	if want := `{"kind":"StatefulSet","metadata":{"name":"db"},` + strings.Replace(spec, "SIZE", "2Gi", 1) + "}\n"; err != nil || string(got) != want {
		t.Errorf("got %s, %v\nwant %s", got, err, want)
	}
}
