//go:build integration

package mover

import (
	"testing"
	"time"

	"github.com/ballast-ops/ballast/test/redistest"
)

func TestAStopSpreadsTheLastHandOver(t *testing.T) {
	redistest.Each(t, func(t *testing.T, flavor redistest.Flavor) {
		r := newRig(t, redistest.Spec{Flavor: flavor})
		moves, empty := r.plan(span(0, 999)), 0
		for r.a.ClusterCountKeysInSlot(t.Context(), empty).Val() > 0 {
			empty++
		}
		// Only the two ends know of this hand-over, and the target's epoch is too low for the third to believe it.
		r.a.Run("cluster", "bumpepoch")
		r.a.Run("cluster", "setslot", empty, "node", r.b.ID)
		r.b.Run("cluster", "setslot", empty, "node", r.b.ID)
		r.stop(moves, Options{})
		r.Must(r.Disagreement())
	})
}

func TestAStopNamesADisagreementThatLasts(t *testing.T) {
	redistest.Each(t, func(t *testing.T, flavor redistest.Flavor) {
		r := newRig(t, redistest.Spec{Flavor: flavor})
		moves := r.plan(span(0, 999))
		// The others still list a node that has forgotten them.
		r.Join(r.Add(), nil).Run("cluster", "reset", "soft")
		r.stop(moves, Options{Timeout: 4 * time.Second})
		r.wantNote("disagree about slots or roles")
	})
}
