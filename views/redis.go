package views

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/themes"
)

func redisView(c canvas, snap *state.Snapshot) body {
	columns := []column{
		{title: "CLUSTER", shrinks: 16}, {title: "STATE"}, {title: "SHARDS"}, {title: "KEYS"}, {title: "MEMORY", spare: 1}, {title: "SLOTS"},
		{title: "SERVER", spare: 2}, {title: "TARGET", spare: 3},
	}
	b := body{
		empty: "No Redis pod here. Try :ns all.", resources: []string{"pods", state.SourceRedis},
		total: snap.Redis.Total, unfiltered: snap.Redis.Unfiltered,
		list: list(c, snap, snap.Redis, columns, func(r state.RedisCluster) (string, []span) {
			figures := []span{plain(fmt.Sprint(r.Shards)), plain(state.KeyCount(r.Keys)), plain(state.MemorySize(r.MemoryBytes)), coverageCell(r)}
			if r.Mode == "" { // No server answered, and unknown is not zero.
				figures = slices.Repeat([]span{faint("-")}, len(figures))
			}
			return r.Namespace, slices.Concat([]span{plain(r.Name), redisStateCell(r)}, figures, []span{faint(r.Server), faint(r.Target.String())})
		}),
	}
	if selected, ok := snap.Redis.Selected(); ok {
		b.title = selected.Name
		if selected.Operator != "" {
			b.title += ", run by " + selected.Operator
		}
		if selected.Reason != "" {
			b.detail = c.wrap(plain("   "), span{selected.Reason, redisStateCell(selected).tone})
		}
		b.detail = slices.Concat(b.detail, slotMap(c, selected), redisNodeLines(c, selected), findingLines(c, snap.Related.Findings, false), faultLines(c, snap.Related.Chaos))
	}
	return b
}

func redisStateCell(r state.RedisCluster) span {
	switch r.State {
	case state.RedisOK:
		return good(r.State)
	case state.RedisDown, state.RedisRefused:
		return bad(r.State)
	case state.RedisDegraded, state.RedisUnreachable, state.RedisUnformed:
		return warn(r.State)
	}
	return accent(r.State)
}

func coverageCell(r state.RedisCluster) span {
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
		if cell.text += fmt.Sprintf(" %d%%", percent); percent >= 90 {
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
