package state

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// RedisSlots is the number of hash slots in a Redis Cluster.
const RedisSlots = 16384

// The ways in which Redis servers belong together.
const (
	RedisClusterMode = "cluster"
	RedisReplication = "replication"
	RedisStandalone  = "standalone"
)

// The states of a Redis, besides the name of the work being done on it, such as "rebalancing".
const (
	RedisOK = "ok"
	// RedisDegraded serves every key, but something needs attention.
	RedisDegraded = "degraded"
	// RedisDown does not serve some or all keys.
	RedisDown = "down"
	// RedisUnreachable means that ballast cannot ask any server, which may all be well.
	RedisUnreachable = "unreachable"
	// RedisUnformed is pods in cluster mode of which none has a slot yet.
	RedisUnformed = "unformed"
	// RedisRefused is a Redis resource whose spec cannot be carried out.
	RedisRefused = "refused"
)

// The live roles of a server. One that cannot be asked, and that no peer describes, has none.
const (
	RedisMaster  = "master"
	RedisReplica = "replica"
)

// SlotRange is a run of slots: the first and the last.
type SlotRange [2]int

// CountSlots gives the number of slots in the ranges.
func CountSlots(ranges []SlotRange) (count int) {
	for _, r := range ranges {
		count += r[1] - r[0] + 1
	}
	return count
}

// RedisCluster is one Redis: a cluster, a primary with its replicas, or a lone server.
type RedisCluster struct {
	ID        string `json:"-"`
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	State     string `json:"state"`
	// Reason says what is wrong, unless the state is ok.
	Reason string `json:"reason,omitempty"`
	Mode   string `json:"mode,omitempty"`
	Server string `json:"server,omitempty"`
	// Target is how to name it in a command.
	Target Ref `json:"target"`
	// Operator names another project's operator that owns the pods.
	Operator string `json:"operator,omitempty"`
	Shards   int    `json:"shards"`
	Keys     int64  `json:"keys"`
	// MemoryBytes is the sum over the masters.
	MemoryBytes int64 `json:"memoryBytes"`

	// Uncovered slots have no master that answers. Open ones are in the middle of a classic move.
	// Moving ones are in an atomic migration, or wait for a move that this process is making.
	Uncovered []SlotRange `json:"uncoveredSlots,omitempty"`
	Open      []SlotRange `json:"openSlots,omitempty"`
	Moving    []SlotRange `json:"movingSlots,omitempty"`
	// Busy is true while an operation or a reconciler is changing it, so that open slots and
	// disagreement are to be expected.
	Busy bool `json:"busy,omitempty"`
	// These name pods.
	Disagreeing    []string `json:"disagreeing,omitempty"`
	StaleAddresses []string `json:"staleAddresses,omitempty"`
	NotJoined      []string `json:"notJoined,omitempty"`
	WithoutReplica []string `json:"withoutReplica,omitempty"`
	// DeadEntries are the ids of failed nodes that the cluster lists and no pod accounts for.
	DeadEntries []string `json:"deadEntries,omitempty"`

	// Nodes has each master followed by its replicas.
	Nodes []RedisNode `json:"nodes"`
	// Members are the workloads that its pods belong to.
	Members  []Name `json:"-"`
	Troubled bool   `json:"-"`
	// Mirrored is true for a row from an earlier run.
	Mirrored bool `json:"-"`
}

// RedisNode is one server.
type RedisNode struct {
	ID      string `json:"id"`
	Pod     string `json:"pod"`
	Address string `json:"address"`
	// Role is "master" or "replica", as the servers say. It is empty for a pod that has not joined.
	Role   string      `json:"role"`
	Slots  int         `json:"slots"`
	Ranges []SlotRange `json:"slotRanges,omitempty"`
	// MasterID is the node that a replica follows.
	MasterID string `json:"masterId,omitempty"`
	// Down is true when the server does not answer or its peers have marked it failed.
	Down bool `json:"down,omitempty"`
	// Problem says why it is down, or what else is amiss.
	Problem string `json:"problem,omitempty"`
	// Host is the Kubernetes node.
	Host        string `json:"host,omitempty"`
	Keys        int64  `json:"keys"`
	MemoryBytes int64  `json:"memoryBytes"`
	// MemoryLimit is maxmemory, else the container's limit, else zero.
	MemoryLimit int64 `json:"memoryLimitBytes,omitempty"`
	// InSync is true for a replica whose link is up, and LagBytes is how far it is behind.
	InSync   bool  `json:"inSync,omitempty"`
	LagBytes int64 `json:"lagBytes,omitempty"`
	// Persistence is "aof", "rdb", "aof+rdb", "none" or "unknown".
	Persistence string `json:"persistence,omitempty"`
}

// Key implements Row.
func (c RedisCluster) Key() Key {
	return Key{ID: c.ID, Troubled: c.Troubled, Namespace: c.Namespace, Name: c.Name}
}

// Workloads implements Row.
func (c RedisCluster) Workloads() []Name { return c.Members }

// SearchText implements Row.
func (c RedisCluster) SearchText() string { return c.Name + " " + c.Namespace + " " + c.State }

// RestartWarning is for a plan that restarts or kills a pod. It is empty unless the pod is a
// master with no persistence.
func (c RedisCluster) RestartWarning(pod string) string {
	for _, node := range c.Nodes {
		if node.Pod == pod && node.Role == RedisMaster && node.Persistence == "none" {
			return pod + " is a Redis master with no persistence: it may come back empty, and if that is before a replica takes over, its replicas are emptied too."
		}
	}
	return ""
}

// RedisLogin gets into a Redis that is given by address. The rest of it is stored in journals.
type RedisLogin struct {
	User     string `json:"user,omitempty"`
	Password string `json:"-"`
	// CACert, Cert and Key are paths.
	CACert     string `json:"caCert,omitempty"`
	Cert       string `json:"cert,omitempty"`
	Key        string `json:"key,omitempty"`
	ServerName string `json:"serverName,omitempty"`
}

// RebalanceRequest evens out a Redis Cluster.
type RebalanceRequest struct {
	Target Ref
	// Weights are by pod, address or node id; a master that is not named has weight 1.
	Weights map[string]float64
	// By is "slots" or "keys", and Method "auto", "classic" or "atomic". Empty means the first.
	By, Method string
}

// Subject implements Request.
func (r RebalanceRequest) Subject() Ref { return r.Target }

// Command implements Request.
func (r RebalanceRequest) Command() string {
	command := "rebalance " + r.Target.String()
	for _, node := range slices.Sorted(maps.Keys(r.Weights)) {
		command += " --weight " + node + "=" + strconv.FormatFloat(r.Weights[node], 'g', -1, 64)
	}
	if r.By != "" && r.By != "slots" {
		command += " --by " + r.By
	}
	if r.Method != "" && r.Method != "auto" {
		command += " --method " + r.Method
	}
	return command
}

// RepairRequest fixes what can be fixed in a Redis Cluster without risk to its data.
type RepairRequest struct {
	Target Ref
	// AcceptLoss also gives up the keys of a master that has failed for good.
	AcceptLoss bool
}

// Subject implements Request.
func (r RepairRequest) Subject() Ref { return r.Target }

// Command implements Request.
func (r RepairRequest) Command() string {
	if r.AcceptLoss {
		return "repair " + r.Target.String() + " --accept-loss"
	}
	return "repair " + r.Target.String()
}

// ScaleRequest sets the number of shards of a Redis Cluster.
type ScaleRequest struct {
	Target Ref
	Shards int
}

// Subject implements Request.
func (r ScaleRequest) Subject() Ref { return r.Target }

// Command implements Request.
func (r ScaleRequest) Command() string {
	return fmt.Sprintf("scale %s --shards %d", r.Target, r.Shards)
}

// SwitchoverRequest hands the master in a pod, or every master on a node, to a replica.
type SwitchoverRequest struct{ Target Ref }

// Subject implements Request.
func (r SwitchoverRequest) Subject() Ref { return r.Target }

// Command implements Request.
func (r SwitchoverRequest) Command() string { return "switchover " + r.Target.String() }

// MemorySize writes a number of bytes in binary units: "210 MiB".
func MemorySize(bytes int64) string {
	return scaled(bytes, 1024, " B", " KiB", " MiB", " GiB", " TiB")
}

// KeyCount writes a number in a few characters: "322k".
func KeyCount(count int64) string { return scaled(count, 1000, "", "k", "M", "G") }

func scaled(n int64, step float64, units ...string) string {
	value, unit := float64(n), 0
	for ; value >= step-0.5 && unit < len(units)-1; unit++ {
		value /= step
	}
	if unit > 0 && value < 9.95 {
		return fmt.Sprintf("%.1f%s", value, units[unit])
	}
	return fmt.Sprintf("%.0f%s", value, units[unit])
}

// ParseWeights reads NODE=W pairs, parted by commas or spaces.
func ParseWeights(texts ...string) (map[string]float64, error) {
	weights := map[string]float64{}
	for _, pair := range strings.Fields(strings.ReplaceAll(strings.Join(texts, " "), ",", " ")) {
		node, number, _ := strings.Cut(pair, "=")
		weight, err := strconv.ParseFloat(number, 64)
		if inRange := weight >= 0 && weight <= 1e6; node == "" || err != nil || !inRange {
			return nil, fmt.Errorf("%q is not a weight: write NODE=W, with W from 0 to 1000000, such as carts-2=0.5", pair)
		}
		if _, twice := weights[node]; twice {
			return nil, fmt.Errorf("%s is given two weights", node)
		}
		weights[node] = weight
	}
	return weights, nil
}

// Coverage writes how many slots are served. It is empty outside cluster mode.
func (c RedisCluster) Coverage() string {
	if c.Mode != RedisClusterMode {
		return ""
	}
	return fmt.Sprintf("%d/%d", RedisSlots-CountSlots(c.Uncovered), RedisSlots)
}
