//go:build integration

package runner

import (
	"context"
	"errors"
	"fmt"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/test/sandboxtest"
)

type lossyPlan struct {
	AcceptLoss bool             `json:"acceptLoss,omitempty"`
	Moves      []map[string]int `json:"moves"`
}

// lossy is an operation that stays unfinished, and says whether it was let lose something.
func (p *process) lossy() Operation {
	p.SetConsent("lossy", Consent{Field: "acceptLoss", Flag: "--accept-loss"})
	Register(p.Runner, "lossy", func(_ context.Context, _ *Run, plan lossyPlan) (state.Outcome, error) {
		return state.Outcome{}, Unfinished(fmt.Errorf("accepts a loss: %v", plan.AcceptLoss))
	})
	spec := p.spec("mend --accept-loss")
	spec.Kind, spec.Supersedes, spec.Plan = "lossy", []string{"lossy"}, lossyPlan{true, []map[string]int{{"slots": 7}}}
	return spec
}

func TestAnAcceptedLossDoesNotCarryOver(t *testing.T) {
	a := first(t)
	spec := a.lossy()
	a.want(told(a.Runner.start(t.Context(), spec, a.report)), "accepts a loss: true")
	earlier := a.newest()
	plan, err := a.Review(t.Context(), earlier)
	a.want(fmt.Sprint(plan.Table, err), "[[STORED PLAN ] [moves slots 7]] <nil>")
	a.want(fmt.Sprint(plan.Warnings), "--accept-loss does not carry over")
	a.want(told(a.Continue(t.Context(), earlier, a.report)), "accepts a loss: false")

	a.want(told(a.Runner.start(t.Context(), spec, a.report)), "accepts a loss: true")
	if a.newest().Name == earlier.Name {
		t.Error("the same command continued the old journal, and did not plan afresh")
	}
}

func TestAnOperationOnAReplacedTargetIsOnlyClosed(t *testing.T) {
	a := first(t)
	create := func() *appsv1.StatefulSet {
		return sandboxtest.StatefulSet(t, a.Client, a.namespace, "db", sandboxtest.StatefulSetSpec{Replicas: 1})
	}
	spec := a.lossy()
	spec.TargetUID = create().UID
	a.want(told(a.Runner.start(t.Context(), spec, a.report)), "is interrupted")
	review := func() error { _, err := a.Review(t.Context(), a.newest()); return err }
	if err := errors.Join(review(), a.Client.AppsV1().StatefulSets(a.namespace).Delete(t.Context(), "db", metav1.DeleteOptions{})); err != nil {
		t.Fatal(err)
	}
	create()
	if err := review(); !errors.Is(err, ErrTargetReplaced) {
		t.Fatalf("got %v", err)
	}
	a.want(told(a.Close(t.Context(), a.newest(), "replaced", a.report)), "was cancelled: replaced")
	a.want(string(a.newest().State), "cancelled")
}

func TestALateWriteDoesNotOverwriteAnotherProcess(t *testing.T) {
	a := first(t)
	result := a.start(t.Context(), "work")
	a.awaitEntry()
	a.await("another's write", func() bool {
		theirs := a.newest()
		theirs.State, theirs.Message, theirs.Updated = state.Done, "done elsewhere", theirs.Updated.Add(1)
		_, err := a.storeFor(a.namespace).save(t.Context(), theirs)
		return err == nil
	})
	a.end <- errors.New("stale failure")
	a.want(<-result, "done elsewhere")
	a.want(a.newest().Message, "done elsewhere")
}

func TestAJournalDeletedMeanwhileIsNotOfferedForResume(t *testing.T) {
	a := first(t)
	result := a.start(t.Context(), "work")
	a.awaitEntry()
	if err := a.storeFor(a.namespace).remove(t.Context(), a.newest().Name); err != nil {
		t.Fatal(err)
	}
	a.end <- nil
	a.want(<-result, "was deleted while it ran, so it cannot be resumed")
}
