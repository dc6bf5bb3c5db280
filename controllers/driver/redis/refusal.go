package redis

import (
	"fmt"
	"time"

	"github.com/ballast-ops/ballast/controllers/driver/redis/topology"
	"github.com/ballast-ops/ballast/internal/state"
)

const (
	// A server that refuses writes hovers just under its limit, since the buffers of those writes are freed.
	full       = 0.98
	nearlyFull = 0.90
	// A replica confirms its offset every second.
	stalledAfter = 4 * time.Second
	lagLimit     = 16 << 20
)

// The causes of state.RedisNode.Refuses begin with these.
const (
	refusesForMemory   = "is out of memory"
	refusesForReplicas = "has too few replicas"
	refusesForCluster  = "is in cluster_state fail"
)

// whyRefuses applies the rules by which a master turns writes away. Trying one would change its counters.
func whyRefuses(m *topology.Member) string {
	switch info := m.Info; {
	case info.Loading:
		return "is loading its data"
	case info.ClusterEnabled && !m.StateOK:
		return refusesForCluster
	case whyCannotStore(m) != "":
		return whyCannotStore(m)
	case info.GoodReplicas >= 0 && info.GoodReplicas < max(m.MinReplicas, 1):
		return fmt.Sprintf("%s: %d are good, fewer than min-replicas-to-write (NOREPLICAS)", refusesForReplicas, info.GoodReplicas)
	}
	return ""
}

// whyCannotStore holds for a replica too, which ignores all this until it is promoted.
func whyCannotStore(m *topology.Member) string {
	switch info := m.Info; {
	case info.Fullness() >= full:
		return fmt.Sprintf("%s: it has reached its maxmemory of %s, and policy %s evicts nothing", refusesForMemory, state.MemorySize(info.MaxMemory), info.Policy)
	case info.AOFWriteFailed:
		return "cannot write its append-only file (MISCONF)"
	case info.SnapshotFailed && (m.Snapshots || !m.ConfigKnown) && !m.IgnoresFailedSaves:
		return "has failed to save a snapshot (MISCONF)"
	}
	return ""
}

// whyNotInSync is empty for a replica that follows its master's writes. master may be nil.
func whyNotInSync(m, master *topology.Member) (why string, catchingUp bool) {
	lag := int64(0)
	if master != nil {
		lag = master.Info.Offset - m.Info.Offset
	}
	switch info := m.Info; {
	case info.Loading || info.Syncing:
		return "is loading its master's data", true
	case !info.MasterLinkUp:
		return "has no link to its master", info.LinkDownFor < 0 && info.Uptime < 15*time.Second
	case lag > 0 && info.Silence >= stalledAfter && master.Info.SlowestAck >= stalledAfter:
		return "gets nothing over its link, and is " + state.MemorySize(lag) + " behind", false
	case lag > lagLimit && master.Info.SlowestAck > time.Second:
		return "is " + state.MemorySize(lag) + " behind", true
	}
	return "", false
}
