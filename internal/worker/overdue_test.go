package worker

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

func TestOnlyAnAnswerMuchSlowerThanTheLastIsOverdue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var overdue Overdue
		var late []int
		for i, seconds := range []time.Duration{1, 3, 20, 21, 1, 6} {
			overdue.Time(func() { <-time.After(seconds * time.Second) }, func() { late = append(late, i) })
		}
		if !slices.Equal(late, []int{2, 5}) {
			t.Errorf("the answers %v were overdue", late)
		}
	})
}
