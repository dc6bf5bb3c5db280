package topology

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"
)

// Serving returns why the cluster is not fit to be changed, or nil. A node that
// the cluster has given up on and that leaves no slot behind does not count.
func (c *Cluster) Serving() error {
	return c.serving(func(Node) bool { return true })
}

// MastersServing is Serving for work that cannot wait for a replica.
func (c *Cluster) MastersServing() error {
	return c.serving(func(n Node) bool { return len(n.Slots) > 0 })
}

func (c *Cluster) serving(counts func(Node) bool) error {
	if len(c.Members) == 0 {
		return c.whyNoMembers()
	}
	for _, node := range c.Missing() {
		if counts(node) && (len(node.Slots) > 0 || !node.Failed()) {
			return fmt.Errorf("%s does not answer", c.Describe(node))
		}
	}
	if uncovered := c.Uncovered(); len(uncovered) > 0 {
		return fmt.Errorf("no master serves %s", uncovered.Brief())
	}
	if stale := c.WithStaleAddress(); len(stale) > 0 {
		return fmt.Errorf("the cluster holds old addresses for %s", Names(stale))
	}
	if suspected := Filter(c.suspected(), func(m *Member) bool { return counts(m.Node) }); len(suspected) > 0 {
		return fmt.Errorf("%s cannot be reached by the other nodes", Names(suspected))
	}
	if down := Filter(c.Owners(), func(m *Member) bool { return !m.StateOK }); len(down) > 0 {
		return fmt.Errorf("cluster_state is fail on %s", Names(down))
	}
	return nil
}

func (c *Cluster) whyNoMembers() error {
	switch {
	case len(c.Unreachable) > 0:
		return fmt.Errorf("%s: %w", c.Unreachable[0].Name, c.Unreachable[0].Err)
	case len(c.Unjoined) > 0:
		return fmt.Errorf("%s does not run in cluster mode", c.Unjoined[0].Name)
	}
	return errors.New("it has no running pod")
}

// Agreed returns why the members do not yet agree, or nil.
func (c *Cluster) Agreed() error {
	if contested := c.Contested(); len(contested) > 0 {
		return fmt.Errorf("several masters claim %s", contested.Brief())
	}
	if disagreeing := c.Disagreeing(); len(disagreeing) > 0 {
		return fmt.Errorf("%s and the other nodes disagree about slots or roles", Names(disagreeing))
	}
	return nil
}

// CheckNoMigration returns which slots are on the move, or nil.
func (c *Cluster) CheckNoMigration() error {
	if open := c.Open(); len(open) > 0 {
		return fmt.Errorf("a move is open on %s", open.Brief())
	}
	if moving := c.InJobs(); len(moving) > 0 {
		return fmt.Errorf("the servers are migrating %s", moving.Brief())
	}
	return nil
}

// Settled returns nil when the cluster serves, nothing moves and every member agrees.
func (c *Cluster) Settled() error { return cmp.Or(c.Serving(), c.CheckNoMigration(), c.Agreed()) }

// Describe names a missing node, with the reason for its silence where that is known.
func (c *Cluster) Describe(node Node) string {
	for _, m := range c.Unreachable {
		if m.Address == node.Address() {
			return fmt.Sprintf("%s (%v)", m.Name, m.Err)
		}
	}
	if node.IP == "" {
		return "node " + ShortID(node.ID)
	}
	return fmt.Sprintf("node %s at %s", ShortID(node.ID), node.Address())
}

// RefusesConnections reports whether every other master has lost its link to a node and cannot
// make another. That is how a process that has died looks, and one that hangs does not.
func (c *Cluster) RefusesConnections(id string) bool {
	return c.Member(id) == nil && len(c.Owners()) > 0 && !slices.ContainsFunc(c.Owners(), func(m *Member) bool {
		line, known := m.View.Find(id)
		return !known || line.Linked
	})
}

// AwaitsPong reports whether some member has pinged a node and has no answer yet.
func (c *Cluster) AwaitsPong(id string) bool {
	return slices.ContainsFunc(c.Members, func(m *Member) bool {
		line, known := m.View.Find(id)
		return known && (line.PingSent != 0 || !line.Linked)
	})
}

// SilentFor returns how long ago a member last heard from a node.
func (c *Cluster) SilentFor(id string) time.Duration {
	var silences []time.Duration
	for _, m := range c.Members {
		if line, _ := m.View.Find(id); line.PongRecv > 0 {
			silences = append(silences, m.Info.Now.Sub(time.UnixMilli(line.PongRecv)))
		}
	}
	if len(silences) == 0 {
		return 0
	}
	return slices.Min(silences)
}

// Unheard is an open slot whose owner has changed without its importer noticing.
type Unheard struct {
	Slot            int
	Importer, Owner *Member
}

// Unheard finds the open slots whose source has failed over. Redis ignores gossip about
// a slot that it is importing, so the importer takes it for unserved and stops serving at all.
func (c *Cluster) Unheard() []Unheard {
	var found []Unheard
	for _, m := range c.Masters() {
		for _, slot := range slices.Sorted(maps.Keys(m.Importing)) {
			if owners := c.Claimants(slot); len(owners) == 1 && owners[0] != m {
				if line, known := m.View.Find(owners[0].ID); known && line.Has("master") && !line.Slots.Contains(slot) {
					found = append(found, Unheard{slot, m, owners[0]})
				}
			}
		}
	}
	return found
}

// Vouches reports whether the members that answer see no failure in a node that ballast could not ask.
func (c *Cluster) Vouches(node Node) bool {
	return node.Linked && !node.Failed() && !node.Has("fail?") && !slices.ContainsFunc(c.Members, func(m *Member) bool { return !m.StateOK })
}
