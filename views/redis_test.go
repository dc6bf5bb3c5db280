package views

import (
	"slices"
	"strings"
	"testing"

	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/themes"
)

func TestSlotMapShowsEvenOneTroubledSlot(t *testing.T) {
	c := canvas{theme: &themes.Theme{}, width: 28}
	var got []string
	for _, l := range slotMap(c, state.RedisCluster{
		Mode: state.RedisClusterMode,
		Nodes: []state.RedisNode{
			{Role: state.RedisMaster, Ranges: []state.SlotRange{{0, 8191}}},
			{Role: state.RedisReplica},
			{Role: state.RedisMaster, Ranges: []state.SlotRange{{8192, 16382}}},
		},
		Uncovered: []state.SlotRange{{16383, 16383}}, Open: []state.SlotRange{{6144, 6144}}, Moving: []state.SlotRange{{6144, 8191}},
	}) {
		got = append(got, strings.TrimSpace(c.draw(l)))
	}
	if want := []string{"0 AAAAAA?>BBBBBBB! 16383", "! 1 uncovered   ? 1 op~"}; !slices.Equal(got, want) {
		t.Fatalf("got %q", got)
	}
}
