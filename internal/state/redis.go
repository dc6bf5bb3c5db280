package state

import (
	"fmt"

	"github.com/samber/lo"
)

// RedisSlots is the number of hash slots in a Redis Cluster.
const RedisSlots = 16384

// The ways in which Redis servers belong together.
const (
	RedisClusterMode = "cluster"
	RedisReplication = "replication"
	RedisStandalone  = "standalone"
)

// RedisState is how a Redis is doing.
type RedisState string

// The states of a Redis, besides the name of the work being done on it, such as "rebalancing".
const (
	RedisOK RedisState = "ok"
	// RedisDegraded serves every key, but something needs attention.
	RedisDegraded RedisState = "degraded"
	// RedisDown does not serve some or all keys.
	RedisDown RedisState = "down"
	// RedisUnreachable means that ballast cannot ask the servers, which may all be well.
	RedisUnreachable RedisState = "unreachable"
	// RedisUnformed is pods in cluster mode of which none has a slot yet.
	RedisUnformed RedisState = "unformed"
	// RedisRefused is a Redis resource whose spec cannot be carried out.
	RedisRefused RedisState = "refused"
)

// The live roles of a server. One that cannot be asked, and that no peer describes, has none.
const (
	RedisMaster  = "master"
	RedisReplica = "replica"
)

// SlotRange is a run of slots: the first and the last.
type SlotRange [2]int

// CountSlots gives the number of slots in the ranges.
func CountSlots(ranges []SlotRange) int {
	return lo.SumBy(ranges, func(r SlotRange) int { return r[1] - r[0] + 1 })
}

// RedisCluster is one Redis: a cluster, a primary with its replicas, or a lone server.
type RedisCluster struct {
	ID        string     `json:"-"`
	Namespace string     `json:"namespace"`
	Name      string     `json:"name"`
	State     RedisState `json:"state"`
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
	// Work names what is being done while it is Busy.
	Work      string          `json:"work,omitempty"`
	Sentinels *RedisSentinels `json:"sentinels,omitempty"`
	// These name pods.
	Disagreeing    []string `json:"disagreeing,omitempty"`
	StaleAddresses []string `json:"staleAddresses,omitempty"`
	NotJoined      []string `json:"notJoined,omitempty"`
	WithoutReplica []string `json:"withoutReplica,omitempty"`
	// DeadEntries are the ids of failed nodes that the cluster lists and no pod accounts for.
	DeadEntries []string `json:"deadEntries,omitempty"`

	// Unfinished is the phase and step of a Redis resource that no process is changing at the moment.
	Unfinished string `json:"unfinished,omitempty"`
	// Loss is a Redis resource's last loss of data, until someone acknowledges it.
	Loss RedisLoss `json:"loss,omitzero"`

	// Nodes has each master followed by its replicas.
	Nodes []RedisNode `json:"nodes"`
	// Members are the workloads that its pods belong to.
	Members  []Name `json:"-"`
	Troubled bool   `json:"-"`
	// Mirrored is true for a row from an earlier run.
	Mirrored bool `json:"-"`
}

// RedisLoss says which slots were served empty, and when.
type RedisLoss struct {
	Time    string `json:"time"`
	Message string `json:"message"`
}

// RedisLossAnnotation, on a Redis resource, acknowledges the loss whose time it holds.
const RedisLossAnnotation = "ballast.ops/loss-acknowledged"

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
	// Follows is that node's pod.
	Follows string `json:"follows,omitempty"`
	// Down is true when the server does not answer or its peers have marked it failed.
	Down bool `json:"down,omitempty"`
	// Unread is true when ballast could not ask it, as with a rejected password. It may be well.
	Unread bool `json:"unread,omitempty"`
	// Refuses says why a master takes no writes.
	Refuses string `json:"refusesWrites,omitempty"`
	// WouldRefuse says why a replica would take none once it was promoted.
	WouldRefuse string `json:"wouldRefuseWrites,omitempty"`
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
	// NeedsReplicas is min-replicas-to-write.
	NeedsReplicas int `json:"needsReplicas,omitempty"`
	// CatchingUp is true for a replica that is getting in sync, and NeverPromoted for one of priority 0.
	CatchingUp    bool `json:"catchingUp,omitempty"`
	NeverPromoted bool `json:"neverPromoted,omitempty"`
	// NearlyFull is true for a server that will soon refuse writes for want of memory.
	NearlyFull bool `json:"nearlyFull,omitempty"`
	// These are for the command of a fix. CLI is redis-cli with the flags that it needs in the container.
	Container, CLI string `json:"-"`
	ContainerLimit int64  `json:"-"`
}

// RedisSentinels is what the Sentinels of a Redis believe.
type RedisSentinels struct {
	// Name is theirs for the primary.
	Name   string `json:"name,omitempty"`
	Quorum int    `json:"quorum"`
	// Needed is how many must vote for a failover: the quorum, or a majority of all that they know.
	Needed int `json:"needed"`
	// DeadVoters counts the Sentinels that they know and that have no pod.
	DeadVoters  int  `json:"deadVoters,omitempty"`
	FailingOver bool `json:"failingOver,omitempty"`
	// Unreached names the replicas that are in sync, and that no Sentinel has found since they started.
	Unreached []string `json:"unreached,omitempty"`
	// NoFailover says why they could not promote a replica, and Disagreement how they differ from the servers.
	NoFailover   string          `json:"noFailover,omitempty"`
	Disagreement string          `json:"disagreement,omitempty"`
	Members      []RedisSentinel `json:"members"`
}

// RedisSentinel is one Sentinel.
type RedisSentinel struct {
	Pod      string `json:"pod"`
	Workload string `json:"workload"`
	Host     string `json:"host,omitempty"`
	// Primary is the pod, or else the address, that it takes for the primary.
	Primary string `json:"primary,omitempty"`
	// Voters counts the Sentinels that it knows, with itself.
	Voters  int    `json:"voters,omitempty"`
	Down    bool   `json:"down,omitempty"`
	Unread  bool   `json:"unread,omitempty"`
	Problem string `json:"problem,omitempty"`
	// Shared is true for one that monitors other primaries too.
	Shared bool `json:"shared,omitempty"`
	// Container and CLI are as in RedisNode.
	Container, CLI string `json:"-"`
}

// Key implements Row.
func (c RedisCluster) Key() Key {
	return Key{ID: c.ID, Troubled: c.Troubled, Namespace: c.Namespace, Name: c.Name}
}

// Workloads implements Row.
func (c RedisCluster) Workloads() []Name { return c.Members }

// SearchText implements Row.
func (c RedisCluster) SearchText() string { return c.Name + " " + c.Namespace + " " + string(c.State) }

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

// Coverage writes how many slots are served. It is empty outside cluster mode.
func (c RedisCluster) Coverage() string {
	if c.Mode != RedisClusterMode {
		return ""
	}
	return fmt.Sprintf("%d/%d", RedisSlots-CountSlots(c.Uncovered), RedisSlots)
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

// MoveRisks are the losses that the user accepts from a move of slots. They are stored in journals.
type MoveRisks struct {
	// AcceptFewerCopies lets keys move to a master with fewer replicas in sync, or with no persistence.
	AcceptFewerCopies bool `json:"acceptFewerCopies,omitempty"`
	// AcceptEviction lets keys move to a master that must evict others to hold them.
	AcceptEviction bool `json:"acceptEviction,omitempty"`
}
