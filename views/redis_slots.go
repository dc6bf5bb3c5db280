package views

import (
	"fmt"

	"github.com/ballast-ops/ballast/internal/state"
)

// slotMap draws all slots on one line. A cell shows the master with most of its
// slots, unless even one of them is uncovered, open or moving.
func slotMap(c canvas, r state.RedisCluster) []line {
	if r.Mode != state.RedisClusterMode {
		return nil
	}
	const first, last = "   0 ", " 16383"
	troubles := []struct {
		mark   span
		name   string
		ranges []state.SlotRange
	}{{bad("!"), "uncovered", r.Uncovered}, {warn("?"), "open", r.Open}, {heading(">"), "moving", r.Moving}}
	cells := make([]span, max(1, c.width-len(first)-len(last)-1))
	most := make([]int, len(cells))
	for i, mark := range shardMarks(r) {
		for cell, count := range slotsPerCell(r.Nodes[i].Ranges, len(cells)) {
			if count > most[cell] && mark.text != "" {
				cells[cell], most[cell] = mark, count
			}
		}
	}
	legend := lineOf(plain(spaces(len(first))))
	for _, trouble := range troubles {
		for cell, count := range slotsPerCell(trouble.ranges, len(cells)) {
			if count > 0 && most[cell] >= 0 {
				cells[cell], most[cell] = trouble.mark, -1
			}
		}
		if len(trouble.ranges) > 0 {
			legend = legend.add(trouble.mark, faint(fmt.Sprintf(" %d %s   ", state.CountSlots(trouble.ranges), trouble.name)))
		}
	}
	strip := lineOf(faint(first))
	for _, cell := range cells {
		if end := &strip.spans[len(strip.spans)-1]; end.tone == cell.tone && cell.text != "" {
			end.text += cell.text
		} else {
			strip.spans = append(strip.spans, span{orDash(cell.text), cell.tone})
		}
	}
	// The legend's line is there even when empty, so that the table below does not jump.
	return []line{strip.add(faint(last)), legend}
}

func slotsPerCell(ranges []state.SlotRange, cells int) []int {
	counts := make([]int, cells)
	for _, r := range ranges {
		for slot := max(r[0], 0); slot <= min(r[1], state.RedisSlots-1); slot++ {
			counts[slot*cells/state.RedisSlots]++
		}
	}
	return counts
}
