//go:build integration

package runner

import (
	"context"
	"errors"
	"fmt"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ballast-ops/ballast/internal/state"
)

// nests registers an operation whose one step is another, on the workload that its plan names.
func (p *process) nests() *process {
	Register(p.Runner, "outer", func(ctx context.Context, run *Run, workload string) (state.Outcome, error) {
		inner := p.spec("critical")
		inner.Workloads = []string{workload}
		return inner.Run(ctx, run)
	})
	return p
}

func (p *process) runOuter(workload string) string {
	outer := p.spec("outer")
	outer.Kind, outer.Plan = "outer", workload
	return told(p.Run(p.t.Context(), "test", &outer, p.report))
}

func TestANestedOperationGoesOnFromItsOwnCheckpoint(t *testing.T) {
	a := first(t).nests()
	a.end <- errors.New("boom")
	a.want(a.runOuter("db"), "must not stay half done: boom")

	b := a.another(t.TempDir()).nests()
	b.end <- nil
	b.want(told(b.Continue(t.Context(), b.newest(), b.report)), "critical on entry 2")
	journals, err := b.List(t.Context(), b.namespace)
	if err != nil || len(journals) != 1 || journals[0].State != state.Done || journals[0].Nested != nil {
		t.Fatalf("journals %+v, %v", journals, err)
	}
}

func TestANestedOperationNeedsItsLocks(t *testing.T) {
	a := first(t).nests()
	a.want(a.runOuter("other"), "does not hold the locks")
	a.want(fmt.Sprint(a.entered.Load()), "0")
}

func TestAnOperationLeavesAnEventOnItsTarget(t *testing.T) {
	a := first(t)
	labels := map[string]string{"app": "db"}
	set, err := a.Client.AppsV1().StatefulSets(a.namespace).Create(t.Context(), &appsv1.StatefulSet{
		ObjectMeta: metav1.ObjectMeta{Name: "db"},
		Spec: appsv1.StatefulSetSpec{
			Replicas: new(int32(0)), Selector: &metav1.LabelSelector{MatchLabels: labels},
			Template: corev1.PodTemplateSpec{
				ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "db", Image: "db"}}},
			},
		},
	}, metav1.CreateOptions{})
	if err != nil {
		t.Fatal(err)
	}
	for reason, end := range map[string]error{"OperationDone": nil, "OperationFailed": errors.New("boom")} {
		a.end <- end
		<-a.start(t.Context(), "work")
		selector := fmt.Sprintf("reason=%s,involvedObject.kind=StatefulSet,involvedObject.uid=%s", reason, set.UID)
		events, err := a.Client.CoreV1().Events(a.namespace).List(t.Context(), metav1.ListOptions{FieldSelector: selector})
		if err != nil || len(events.Items) != 1 {
			t.Fatalf("%s: %d Events, %v", reason, len(events.Items), err)
		}
		a.want(events.Items[0].Message, "work sts/db (wait-db-")
	}
}
