package operator

import (
	"errors"
	"slices"
	"testing"

	"github.com/ballast-ops/ballast/internal/state"
)

func TestEachStepIsSaidOnceWhileAnotherHoldsTheLock(t *testing.T) {
	var lines []string
	n := progressFilter{report: func(p state.Progress) { lines = append(lines, p.Detail) }}
	for _, step := range []string{"create", "create", "join", "join"} {
		n.say(state.Progress{Detail: step})
		n.held(errors.New("a console holds the lock"))
	}
	if want := []string{"create", "Waiting and watching: a console holds the lock", "join"}; !slices.Equal(lines, want) {
		t.Errorf("got %q, want %q", lines, want)
	}
}

func TestAWaitIsSaidOnceHoweverOftenItsStepIsTried(t *testing.T) {
	var lines []string
	n := progressFilter{report: func(p state.Progress) { lines = append(lines, p.Detail) }}
	for _, detail := range []string{"grow", "grow: a", "grow", "grow: a", "grow", "grow: b", "create"} {
		n.say(state.Progress{Detail: detail})
	}
	if want := []string{"grow", "grow: a", "grow: b", "create"}; !slices.Equal(lines, want) {
		t.Errorf("got %q, want %q", lines, want)
	}
}
