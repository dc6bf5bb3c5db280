package topology

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/samber/lo"

	"github.com/ballast-ops/ballast/internal/state"
)

// Cluster is what every node reports about one Redis Cluster at about one moment.
type Cluster struct {
	// Members answered and are linked by knowing, or being known to, one another.
	Members []*Member
	// Unjoined answered but belong to no cluster, or to another.
	Unjoined []*Member
	// Unreachable could not be read. Unknown is not empty: one may be any missing node.
	Unreachable []*Member
}

// Assemble sorts servers into the cluster and the rest. Where they form several
// clusters, the one that covers the most slots is meant.
func Assemble(servers []*Member) *Cluster {
	servers = ByName(servers)
	cluster := &Cluster{}
	for _, group := range Groups(servers) {
		if cluster.Members == nil || cmp.Or(claimed(group).Count()-claimed(cluster.Members).Count(), len(group)-len(cluster.Members)) > 0 {
			cluster.Members = group
		}
	}
	for _, server := range servers {
		if server.Err != nil {
			cluster.Unreachable = append(cluster.Unreachable, server)
		} else if !slices.Contains(cluster.Members, server) {
			cluster.Unjoined = append(cluster.Unjoined, server)
		}
	}
	return cluster
}

// ByName returns the members in order of name, with pod-2 before pod-10.
func ByName(members []*Member) []*Member {
	return slices.SortedFunc(slices.Values(members), func(a, b *Member) int { return state.CompareNames(a.Name, b.Name) })
}

// Freshest returns the replica that has the most of its master's stream.
func Freshest(replicas []*Member) *Member {
	return slices.MaxFunc(replicas, func(a, b *Member) int { return cmp.Compare(a.Info.Offset, b.Info.Offset) })
}

func claimed(members []*Member) Slots {
	var slots Slots
	for _, m := range members {
		slots = slots.Union(m.Slots)
	}
	return slots
}

// Filter returns the members that pass a test.
func Filter(members []*Member, keep func(*Member) bool) []*Member {
	return slices.DeleteFunc(slices.Clone(members), func(m *Member) bool { return !keep(m) })
}

// Names lists members in a message.
func Names(members []*Member) string {
	names := lo.Map(members, func(m *Member, _ int) string { return m.Name })
	return strings.Join(names, ", ")
}

// Servers returns members, unjoined and unreachable servers together.
func (c *Cluster) Servers() []*Member { return slices.Concat(c.Members, c.Unjoined, c.Unreachable) }

// Member returns the member with a node id, or nil.
func (c *Cluster) Member(id string) *Member {
	return find(c.Members, func(m *Member) bool { return m.ID == id })
}

// Named returns the server with a name, or nil.
func (c *Cluster) Named(name string) *Member {
	return find(c.Servers(), func(m *Member) bool { return m.Name == name })
}

func find(members []*Member, matches func(*Member) bool) *Member {
	if i := slices.IndexFunc(members, matches); i >= 0 {
		return members[i]
	}
	return nil
}

// NameOf returns what to call a node id in a message.
func (c *Cluster) NameOf(id string) string {
	if m := c.Member(id); m != nil {
		return m.Name
	}
	return "node " + ShortID(id)
}

// Masters returns the masters, with or without slots.
func (c *Cluster) Masters() []*Member { return Filter(c.Members, (*Member).IsMaster) }

// Owners returns the masters that serve slots.
func (c *Cluster) Owners() []*Member {
	return Filter(c.Members, func(m *Member) bool { return len(m.Slots) > 0 })
}

// ReplicasOf returns the members that follow a node.
func (c *Cluster) ReplicasOf(id string) []*Member {
	return Filter(c.Members, func(m *Member) bool { return !m.IsMaster() && m.MasterID == id })
}

// InSyncWith returns the replicas that hold a master's data and follow its writes.
func (c *Cluster) InSyncWith(master *Member) []*Member {
	return Filter(c.ReplicasOf(master.ID), (*Member).InSync)
}

// MasterOf returns the present master of the shard that a node is in, or nil.
func (c *Cluster) MasterOf(id string) *Member {
	m := c.Member(id)
	if m != nil && !m.IsMaster() {
		m = c.Member(m.MasterID)
	}
	if m == nil || !m.IsMaster() {
		return nil
	}
	return m
}

// Claimants returns the masters that say they serve a slot. There should be one.
func (c *Cluster) Claimants(slot int) []*Member {
	return Filter(c.Members, func(m *Member) bool { return m.Slots.Contains(slot) })
}

// Uncovered returns the slots that no member that answered serves.
func (c *Cluster) Uncovered() Slots { return AllSlots().Without(claimed(c.Members)) }

// Contested returns the slots that several masters claim.
func (c *Cluster) Contested() Slots {
	var seen, twice Slots
	for _, m := range c.Members {
		twice = twice.Union(seen.Intersect(m.Slots))
		seen = seen.Union(m.Slots)
	}
	return twice
}

// Open returns the slots that some master marks as migrating or importing.
func (c *Cluster) Open() Slots {
	var open []int
	for _, m := range c.Masters() {
		open = slices.AppendSeq(slices.AppendSeq(open, maps.Keys(m.Migrating)), maps.Keys(m.Importing))
	}
	return SlotsOf(open...)
}

// InJobs returns the slots that atomic migrations are moving.
func (c *Cluster) InJobs() Slots {
	var slots Slots
	for _, m := range c.Masters() {
		for _, job := range m.Jobs {
			slots = slots.Union(job.Slots)
		}
	}
	return slots
}

// Missing returns the nodes that some member lists and that did not answer. Each
// carries the flags and the slots that any member gives it, less those now served.
func (c *Cluster) Missing() []Node {
	var missing View
	served := claimed(c.Members)
	for _, m := range c.Members {
		for _, peer := range m.View {
			if c.Member(peer.ID) != nil {
				continue
			}
			i := slices.IndexFunc(missing, func(n Node) bool { return n.ID == peer.ID })
			if i < 0 {
				i, missing = len(missing), append(missing, peer)
			}
			missing[i].Slots = missing[i].Slots.Union(peer.Slots).Without(served)
			missing[i].Flags = slices.Compact(slices.Sorted(slices.Values(slices.Concat(missing[i].Flags, peer.Flags))))
		}
	}
	slices.SortFunc(missing, func(a, b Node) int { return strings.Compare(a.ID, b.ID) })
	return missing
}

// Disagreeing returns the members whose table differs from what another member
// says of itself: that it exists, whom it follows or which slots it serves.
func (c *Cluster) Disagreeing() []*Member {
	return Filter(c.Members, func(m *Member) bool {
		return slices.ContainsFunc(c.Members, func(peer *Member) bool {
			line, known := m.View.Find(peer.ID)
			return !known || line.MasterID != peer.MasterID || !slices.Equal(line.Slots, peer.Slots)
		})
	})
}

// WithStaleAddress returns the members that a peer cannot reach because it holds an old address.
func (c *Cluster) WithStaleAddress() []*Member {
	return Filter(c.Members, func(peer *Member) bool {
		ip, port, _ := peer.MeetAddress()
		return slices.ContainsFunc(c.Members, func(m *Member) bool {
			line, known := m.View.Find(peer.ID)
			unheard := !line.Linked || line.Failed() || line.Has("fail?")
			return m != peer && known && unheard && (line.IP != ip || line.Port != port)
		})
	})
}

// suspected returns the members that answer ballast but that a peer thinks are down.
func (c *Cluster) suspected() []*Member {
	return Filter(c.Members, func(peer *Member) bool {
		return slices.ContainsFunc(c.Members, func(m *Member) bool {
			line, _ := m.View.Find(peer.ID)
			return line.Failed() || line.Has("fail?")
		})
	})
}

// EpochsSettled reports whether each master knows the epoch of each slot owner,
// and no owner shares its epoch. Until then, a master that takes a slot can pick
// an epoch that loses to the old owner's, and would then delete the slot's keys.
func (c *Cluster) EpochsSettled() bool {
	for _, owner := range c.Owners() {
		for _, m := range c.Masters() {
			if line, _ := m.View.Find(owner.ID); m != owner && (line.Epoch != owner.Epoch || m.Epoch == owner.Epoch) {
				return false
			}
		}
	}
	return true
}

// Keys returns the number of keys on the masters.
func (c *Cluster) Keys() int64 {
	return lo.SumBy(c.Masters(), func(m *Member) int64 { return m.Info.Keys })
}

// Links sorts names into the sets that chains of joins make.
type Links map[string]string

func (l Links) root(name string) string {
	for l[name] != "" {
		name = l[name]
	}
	return name
}

// Join puts two names, and all that are joined to either, into one set.
func (l Links) Join(a, b string) {
	if a, b = l.root(a), l.root(b); a != b {
		l[a] = b
	}
}

// Split groups servers by the set that each one's name is in, keeping their order.
func (l Links) Split(servers []*Member, nameOf func(*Member) string) [][]*Member {
	var groups [][]*Member
	index := map[string]int{}
	for _, server := range servers {
		root := l.root(nameOf(server))
		if _, seen := index[root]; !seen {
			index[root] = len(groups)
			groups = append(groups, nil)
		}
		groups[index[root]] = append(groups[index[root]], server)
	}
	return groups
}

// Groups splits the cluster-mode servers into sets linked by node id, keeping their order.
func Groups(servers []*Member) [][]*Member {
	links := Links{}
	for _, server := range servers {
		for _, peer := range server.View {
			links.Join(server.ID, peer.ID)
		}
	}
	return links.Split(Filter(servers, func(m *Member) bool { return m.ID != "" }), func(m *Member) string { return m.ID })
}
