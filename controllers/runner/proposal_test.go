package runner

import (
	"testing"

	"github.com/ballast-ops/ballast/internal/state"
)

func TestAMergedPlanKeepsEveryGuard(t *testing.T) {
	merged := Merge("all", &Proposal{Plan: state.Plan{TypedName: "carts", NeedsPerson: "why"}}, &Proposal{}, &Proposal{Plan: state.Plan{TypedName: "queue"}})
	if plan := merged.Plan; plan.TypedName != "carts,queue" || plan.NeedsPerson != "why" {
		t.Errorf("got %+v", plan)
	}
}
