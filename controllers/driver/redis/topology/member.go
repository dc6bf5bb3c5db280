package topology

import (
	"net"
	"strconv"
	"time"
)

// Atomic says which vendor's atomic slot migration a node offers.
type Atomic int

// The two vendors' commands have nothing in common.
const (
	NoAtomic Atomic = iota
	RedisAtomic
	ValkeyAtomic
)

// JobState is the outcome so far of an atomic migration.
type JobState int

// Redis retries a failed job until it is cancelled, so JobRetrying is not final.
const (
	JobRunning JobState = iota
	JobRetrying
	JobDone
	JobFailed
)

// Job is an atomic slot migration as one of its ends reports it.
type Job struct {
	ID             string
	Source, Target string
	Slots          Slots
	State          JobState
	Error          string
}

// Active reports whether the servers are still at work on the job.
func (j Job) Active() bool { return j.State == JobRunning || j.State == JobRetrying }

// Member is one server as it answered, or failed to.
type Member struct {
	Name    string // its pod, or its address where there is none
	Address string // where it runs now, whatever its peers believe
	Host    string // its Kubernetes node, if known
	// Instance is the UID of its pod, if it has one.
	Instance string
	// Container has ContainerLimit bytes of memory, if that is set. CLI is redis-cli with the flags that it needs there.
	Container, CLI string
	ContainerLimit int64
	Err            error // why it could not be read; the fields below are then empty

	Node        // its own line; empty outside cluster mode
	View        View
	Info        Info
	StateOK     bool   // cluster_state:ok
	Snapshots   bool   // RDB save points are configured
	ConfigKnown bool   // CONFIG GET is allowed
	MemoryLimit int64  // maxmemory, else its container's limit, else 0
	NodesFile   string // cluster-config-file
	NodeTimeout time.Duration
	// IgnoresFailedSaves and MinReplicas are stop-writes-on-bgsave-error no, and min-replicas-to-write.
	IgnoresFailedSaves bool
	MinReplicas        int
	Atomic             Atomic
	Jobs               []Job // active ones only
}

// IsMaster reports the live role.
func (m *Member) IsMaster() bool {
	if m.ID == "" {
		return m.Err == nil && !m.Info.Replica
	}
	return m.Has("master")
}

// Empty reports whether the node is a master with nothing to lose.
func (m *Member) Empty() bool { return m.IsMaster() && len(m.Slots) == 0 && m.Info.Keys == 0 }

// Blank reports whether the node is empty and knows no other: new, or reset.
func (m *Member) Blank() bool { return m.Empty() && len(m.View) == 1 }

// InSync reports whether a replica holds its master's data and follows its writes.
func (m *Member) InSync() bool { return m.Info.Replica && m.Info.MasterLinkUp && !m.Info.Loading }

// HoldsKeys reports whether a server has keys, or is loading some.
func (m *Member) HoldsKeys() bool { return m.Info.Keys > 0 || m.Info.Loading }

// Redundant reports whether a server has no key that its master lacks.
func (m *Member) Redundant() bool { return !m.HoldsKeys() || m.InSync() }

// FollowedUntil reports whether a replica still had its master's stream some time ago.
func (m *Member) FollowedUntil(ago time.Duration) bool {
	// The server counts in whole seconds.
	return m.InSync() || m.Info.Replica && !m.Info.Loading && m.Info.LinkDownFor >= 0 && m.Info.LinkDownFor <= ago+time.Second
}

// SnapshotsOnly reports whether a restart may load an old snapshot.
func (m *Member) SnapshotsOnly() bool { return !m.Info.AOF && (m.Snapshots || !m.ConfigKnown) }

// Persistence is "aof", "rdb", "aof+rdb", "none", or "unknown" where CONFIG is denied.
func (m *Member) Persistence() string {
	switch {
	case m.Info.AOF && m.Snapshots:
		return "aof+rdb"
	case m.Info.AOF:
		return "aof"
	case m.Snapshots:
		return "rdb"
	case m.ConfigKnown:
		return "none"
	}
	return "unknown"
}

// MeetAddress returns what CLUSTER MEET needs in order to find the node now.
// MEET takes no host name, so a node reached by name is given as it knows itself.
func (m *Member) MeetAddress() (ip string, port, busPort int) {
	host, portText, _ := net.SplitHostPort(m.Address)
	if net.ParseIP(host) == nil {
		return m.IP, m.Port, m.BusPort
	}
	port, _ = strconv.Atoi(portText)
	if port != m.Port { // It announces another port than it listens on.
		return host, port, port + 10000
	}
	return host, port, m.BusPort
}
