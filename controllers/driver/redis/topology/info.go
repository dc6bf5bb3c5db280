package topology

import (
	"cmp"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Info holds the fields of an INFO reply that ballast acts on.
type Info struct {
	Valkey         bool
	Version        string
	RunID          string
	Uptime         time.Duration
	Now            time.Time // by the server's clock
	ClusterEnabled bool
	Loading        bool
	Redirections   int64 // MOVED replies so far

	Replica       bool
	MasterAddress string
	MasterLinkUp  bool
	// LinkDownFor is how long ago a replica lost its master. It is negative if it never had a link.
	LinkDownFor   time.Duration
	Replicas      int    // connected replicas
	ReplicationID string // shared by a master and the replicas in step with it
	// FormerReplicationID is that of the master that this one replaced.
	FormerReplicationID string
	Offset              int64
	// ForkedAt is the offset up to which a promoted replica has the stream of FormerReplicationID.
	ForkedAt int64
	// Changes counts the writes since the last snapshot.
	Changes     int64
	FailingOver bool // a FAILOVER is under way
	Syncing     bool // a replica is getting its master's snapshot
	// Silence is how long a replica has heard nothing, and SlowestAck how long a master has not from one of its replicas.
	Silence, SlowestAck time.Duration
	// GoodReplicas is -1 unless min-replicas-to-write is set.
	GoodReplicas int
	Priority     int

	Keys      int64 // over all databases, hidden ones included
	Databases []int // those that hold keys, in rising order
	Libraries int   // of Redis Functions

	UsedMemory    int64
	DatasetMemory int64
	MaxMemory     int64 // 0 when unlimited
	Evicts        bool  // at MaxMemory it drops keys, where it might refuse writes
	EvictedKeys   int64
	Policy        string
	// UncountedMemory is not held against MaxMemory. Expiring counts the keys that have a time to live.
	UncountedMemory, Expiring int64

	AOF              bool
	Saving           bool // a snapshot or an AOF rewrite is running or due
	SnapshotFailed   bool // the last one
	AOFRewriteFailed bool // the last one
	AOFWriteFailed   bool
	// StartedEmpty is known to be true only of a server that has loaded no key from any file.
	StartedEmpty bool
}

// Fields splits a reply made of "name:value" lines.
func Fields(reply string) map[string]string {
	fields := map[string]string{}
	for line := range strings.Lines(reply) {
		if name, value, ok := strings.Cut(strings.TrimSpace(line), ":"); ok {
			fields[name] = value
		}
	}
	return fields
}

// ParseInfo reads an INFO reply. A field that is absent keeps its zero value.
func ParseInfo(reply string) Info {
	f := Fields(reply)
	number := func(text string) int64 {
		n, _ := strconv.ParseInt(text, 10, 64)
		return n
	}
	info := Info{
		Version:        f["redis_version"],
		RunID:          f["run_id"],
		Uptime:         time.Duration(number(f["uptime_in_seconds"])) * time.Second,
		Now:            time.UnixMicro(number(f["server_time_usec"])),
		ClusterEnabled: f["cluster_enabled"] == "1",
		Loading:        f["loading"] == "1",
		Redirections:   number(strings.TrimPrefix(f["errorstat_MOVED"], "count=")),

		Replica:             f["role"] == "slave",
		MasterLinkUp:        f["master_link_status"] == "up",
		LinkDownFor:         time.Duration(number(f["master_link_down_since_seconds"])) * time.Second,
		Replicas:            int(number(f["connected_slaves"])),
		ReplicationID:       f["master_replid"],
		FormerReplicationID: f["master_replid2"],
		Offset:              number(f["master_repl_offset"]),
		ForkedAt:            number(f["second_repl_offset"]) - 1,
		Changes:             number(f["rdb_changes_since_last_save"]),
		FailingOver:         cmp.Or(f["master_failover_state"], "no-failover") != "no-failover",
		Syncing:             f["master_sync_in_progress"] == "1",
		Silence:             time.Duration(number(f["master_last_io_seconds_ago"])) * time.Second,
		GoodReplicas:        int(number(cmp.Or(f["min_slaves_good_slaves"], "-1"))),
		Priority:            int(number(cmp.Or(f["slave_priority"], "100"))),

		Libraries:       int(number(f["number_of_libraries"])),
		UsedMemory:      number(f["used_memory"]),
		DatasetMemory:   number(f["used_memory_dataset"]),
		MaxMemory:       number(f["maxmemory"]),
		Evicts:          number(f["maxmemory"]) > 0 && f["maxmemory_policy"] != "noeviction",
		EvictedKeys:     number(f["evicted_keys"]),
		Policy:          f["maxmemory_policy"],
		UncountedMemory: number(f["mem_not_counted_for_evict"]),

		AOF:              f["aof_enabled"] == "1",
		Saving:           f["rdb_bgsave_in_progress"] == "1" || f["aof_rewrite_in_progress"] == "1" || f["aof_rewrite_scheduled"] == "1",
		SnapshotFailed:   f["rdb_last_bgsave_status"] == "err",
		AOFRewriteFailed: f["aof_last_bgrewrite_status"] == "err",
		AOFWriteFailed:   f["aof_enabled"] == "1" && f["aof_last_write_status"] == "err",
		StartedEmpty:     f["rdb_last_load_keys_loaded"] == "0" && f["aof_enabled"] == "0",
	}
	// Valkey reports a fixed redis_version for the sake of old clients.
	if version := f["valkey_version"]; version != "" {
		info.Valkey, info.Version = true, version
	}
	if info.Replica {
		info.MasterAddress = net.JoinHostPort(f["master_host"], f["master_port"])
	}
	for name, value := range f {
		if counts, ok := strings.CutPrefix(value, "keys="); ok && strings.HasPrefix(name, "db") {
			keys, _, _ := strings.Cut(counts, ",")
			info.Keys += number(keys)
			info.Expiring += number(subfield(value, "expires"))
			info.Databases = append(info.Databases, int(number(name[len("db"):])))
		} else if strings.HasPrefix(name, "slave") && subfield(value, "state") == "online" {
			info.SlowestAck = max(info.SlowestAck, time.Duration(number(subfield(value, "lag")))*time.Second)
		}
	}
	slices.Sort(info.Databases)
	return info
}

// Server names the product and its version.
func (i Info) Server() string {
	if i.Valkey {
		return "Valkey " + i.Version
	}
	return "Redis " + i.Version
}

// ReplicatesOpenSlots reports whether a promoted replica knows which slots its master had open.
func (i Info) ReplicatesOpenSlots() bool { return i.Valkey && !strings.HasPrefix(i.Version, "7.") }

// subfield reads one of the pairs in a value such as "keys=1,expires=0".
func subfield(value, name string) string {
	_, rest, _ := strings.Cut(","+value, ","+name+"=")
	found, _, _ := strings.Cut(rest, ",")
	return found
}

// Fullness is the share of maxmemory in use. It is zero where the server can make room by eviction.
func (i Info) Fullness() float64 {
	if stuck := i.Policy == "noeviction" || strings.HasPrefix(i.Policy, "volatile") && i.Expiring == 0; !stuck || i.MaxMemory == 0 {
		return 0
	}
	return float64(i.UsedMemory-i.UncountedMemory) / float64(i.MaxMemory)
}
