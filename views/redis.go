package views

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/themes"
)

var redisColumns = []listColumn[state.RedisCluster]{
	namespaceColumn(func(r state.RedisCluster) string { return r.Namespace }),
	{title: "NAME", position: 1, screenTitle: "CLUSTER", shrinks: 16, text: func(r state.RedisCluster) string { return r.Name }},
	{title: "STATE", position: 2, style: redisState, text: func(r state.RedisCluster) string { return string(r.State) }},
	{title: "SHARDS", position: 3, absent: noServerAnswered, text: func(r state.RedisCluster) string { return fmt.Sprint(r.Shards) }},
	{title: "KEYS", position: 4, absent: noServerAnswered, cell: keysCell, text: func(r state.RedisCluster) string { return fmt.Sprint(r.Keys) }},
	{title: "MEMORY", position: 5, spare: 1, absent: noServerAnswered, text: func(r state.RedisCluster) string { return state.MemorySize(r.MemoryBytes) }},
	{title: "SLOTS", position: 6, absent: noServerAnswered, cell: coverageCell, text: state.RedisCluster.Coverage},
	{title: "REASON", text: func(r state.RedisCluster) string { return r.Reason }},
	{title: "TARGET", wide: true, position: 8, spare: 3, style: faint, text: func(r state.RedisCluster) string { return r.Target.String() }},
	{title: "MODE", wide: true, text: func(r state.RedisCluster) string { return r.Mode }},
	{title: "SERVER", wide: true, position: 7, spare: 2, style: faint, text: func(r state.RedisCluster) string { return r.Server }},
	{title: "MASTERS", wide: true, text: masterSlots},
}

func redisView(c canvas, snap *state.Snapshot) body {
	b := listBody(c, snap, snap.Redis, redisColumns, "No Redis pod here. Try :ns all.", "pods", state.SourceRedis)
	if selected, ok := snap.Redis.Selected(); ok {
		b.title = selected.Name
		if selected.Operator != "" {
			b.title += ", run by " + selected.Operator
		}
		if selected.Reason != "" {
			b.detail = c.wrap(plain("   "), span{selected.Reason, redisState(string(selected.State)).tone})
		}
		b.detail = slices.Concat(b.detail, slotMap(c, selected), redisNodeLines(c, selected), sentinelLines(c, selected.Sentinels),
			findingLines(c, snap.Related.Findings, false), faultLines(c, snap.Related.Chaos))
	}
	return b
}

func noServerAnswered(r state.RedisCluster) bool { return r.Mode == "" }

func keysCell(_ canvas, r state.RedisCluster) span { return plain(state.KeyCount(r.Keys)) }

func masterSlots(r state.RedisCluster) string {
	var masters []string
	for _, node := range r.Nodes {
		if name := cmp.Or(node.Pod, node.Address); node.Slots > 0 {
			masters = append(masters, fmt.Sprintf("%s=%d", name, node.Slots))
		} else if node.Role == state.RedisMaster {
			masters = append(masters, name)
		}
	}
	return strings.Join(masters, ",")
}

func redisState(name string) span {
	switch state.RedisState(name) {
	case state.RedisOK:
		return good(name)
	case state.RedisDown, state.RedisRefused:
		return bad(name)
	case state.RedisDegraded, state.RedisUnreachable, state.RedisUnformed:
		return warn(name)
	}
	return accent(name)
}

func coverageCell(_ canvas, r state.RedisCluster) span {
	switch {
	case r.Mode != state.RedisClusterMode:
		return faint(r.Mode)
	case len(r.Uncovered) > 0:
		return bad(r.Coverage())
	}
	return plain(r.Coverage())
}

// shardMarks gives each master of a cluster the letter and tone that stand for it in the slot map.
func shardMarks(r state.RedisCluster) []span {
	const letters = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789"
	marks := make([]span, len(r.Nodes))
	count := 0
	for i, node := range r.Nodes {
		if node.Role == state.RedisMaster && r.Mode == state.RedisClusterMode {
			marks[i] = span{string(letters[count%len(letters)]), themes.Series + themes.Tone(count%themes.SeriesCount)}
			count++
		}
	}
	return marks
}

func redisNodeLines(c canvas, r state.RedisCluster) []line {
	columns := []column{
		{title: " "}, {title: "POD", shrinks: 18}, {title: "ROLE"}, {title: "SLOTS"}, {title: "KEYS"}, {title: "MEMORY"}, {title: "LAG"},
		{title: "PERSIST"}, {title: "NODE", spare: 2}, {title: "ADDRESS", spare: 3}, {title: "", shrinks: 10},
	}
	if r.Mode != state.RedisClusterMode {
		columns[0].title, columns[3].title = "", ""
	}
	marks := shardMarks(r)
	rows := make([][]span, len(r.Nodes))
	for i, node := range r.Nodes {
		name, role, slots := cmp.Or(node.Pod, node.ID[:min(len(node.ID), 8)]), plain(orDash(node.Role)), plain("")
		switch node.Role {
		case state.RedisReplica:
			name = c.glyph("└ ", "` ") + name
		case state.RedisMaster:
			role.tone = themes.Primary
		}
		if marks[i].text != "" {
			slots.text = fmt.Sprint(node.Slots)
		}
		figures := []span{plain(state.KeyCount(node.Keys)), memoryCell(node), lagCell(node), persistenceCell(node)}
		if node.Down {
			figures = []span{bad("down"), {}, {}, {}}
		}
		rows[i] = slices.Concat([]span{marks[i], plain(name), role, slots}, figures, []span{faint(node.Host), faint(node.Address), warn(node.Problem)})
	}
	if len(rows) == 0 {
		return nil
	}
	return c.table(columns, rows, -1)
}

func memoryCell(node state.RedisNode) span {
	cell := plain(state.MemorySize(node.MemoryBytes))
	if node.MemoryLimit > 0 {
		percent := node.MemoryBytes * 100 / node.MemoryLimit
		cell.text += fmt.Sprintf(" %d%%", percent)
		if percent >= 90 {
			cell.tone = themes.Warn
		}
	}
	return cell
}

func lagCell(node state.RedisNode) span {
	switch {
	case node.Role != state.RedisReplica:
		return span{}
	case !node.InSync:
		return warn("no link")
	case node.LagBytes == 0:
		return plain("0")
	}
	return plain(state.MemorySize(node.LagBytes))
}

func persistenceCell(node state.RedisNode) span {
	if node.Persistence == "none" {
		return warn(node.Persistence)
	}
	return faint(node.Persistence)
}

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
