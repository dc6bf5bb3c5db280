package topology

import (
	"net"
	"strconv"
	"strings"
)

// Info holds the fields of an INFO reply that ballast acts on.
type Info struct {
	Valkey         bool
	Version        string
	RunID          string
	ClusterEnabled bool
	Loading        bool
	Replica        bool
	MasterAddress  string
	MasterLinkUp   bool
	Replicas       int    // connected replicas
	ReplicationID  string // shared by a master and the replicas in step with it
	Offset         int64
	Keys           int64 // over all databases, hidden ones included
	OtherDatabases bool  // some key lives outside database 0
	UsedMemory     int64
	DatasetMemory  int64
	MaxMemory      int64 // 0 when unlimited
	AOF            bool
	Saving         bool // a snapshot or an AOF rewrite is running or due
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
		ClusterEnabled: f["cluster_enabled"] == "1",
		Loading:        f["loading"] == "1",
		Replica:        f["role"] == "slave",
		MasterLinkUp:   f["master_link_status"] == "up",
		Replicas:       int(number(f["connected_slaves"])),
		ReplicationID:  f["master_replid"],
		Offset:         number(f["master_repl_offset"]),
		UsedMemory:     number(f["used_memory"]),
		DatasetMemory:  number(f["used_memory_dataset"]),
		MaxMemory:      number(f["maxmemory"]),
		AOF:            f["aof_enabled"] == "1",
		Saving:         f["rdb_bgsave_in_progress"] == "1" || f["aof_rewrite_in_progress"] == "1" || f["aof_rewrite_scheduled"] == "1",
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
			info.OtherDatabases = info.OtherDatabases || name != "db0"
		}
	}
	return info
}

// Server names the product and its version.
func (i Info) Server() string {
	if i.Valkey {
		return "Valkey " + i.Version
	}
	return "Redis " + i.Version
}
