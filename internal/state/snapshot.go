package state

import (
	"errors"
	"fmt"
	"slices"
	"time"
)

// View names a screen.
type View string

// The screens.
const (
	ViewOverview View = "overview"
	ViewRoles    View = "roles"
	ViewChaos    View = "chaos"
	ViewVolumes  View = "volumes"
	ViewRedis    View = "redis"
	ViewTimeline View = "timeline"
	// ViewNone is for an engine that nobody is looking at.
	ViewNone View = "none"
)

// Views lists the screens in the order of their tabs.
func Views() []View {
	return []View{ViewOverview, ViewRoles, ViewChaos, ViewVolumes, ViewRedis, ViewTimeline}
}

// Query says which rows are in view.
type Query struct {
	View   View
	Cursor Cursor
	Height int
	Filter string
}

// Related is all that is known of one workload.
type Related struct {
	Workload   Workload
	Roles      []Role
	Chaos      []Experiment
	Volumes    []Volume
	Redis      []RedisCluster
	Databases  []Database
	Findings   []Finding
	Operations []Operation
}

// Snapshot is what one frame shows. Only the page of its view is filled.
type Snapshot struct {
	Now    time.Time
	Status Status
	Query  Query

	Workloads Page[Workload]
	Roles     Page[Role]
	Chaos     Page[Experiment]
	Volumes   Page[Volume]
	Redis     Page[RedisCluster]
	Timeline  Page[Event]

	// Related belongs to the workload of the selected row.
	Related Related
	// Operations are the first few unfinished ones.
	Operations []Operation
	// Findings are the first few, problems ahead of warnings.
	Findings           []Finding
	Problems, Warnings int
}

const snapshotExtras = 12

// Snapshot copies the rows in view. Its Query holds the cursor after any pending move.
func (s *Store) Snapshot(query Query, now time.Time) Snapshot {
	snap := Snapshot{Now: now, Status: s.Status(), Query: query}
	switch query.View {
	case ViewOverview:
		snap.Workloads = fill(s, &snap, s.Workloads)
	case ViewRoles:
		snap.Roles = fill(s, &snap, s.Roles)
	case ViewChaos:
		snap.Chaos = fill(s, &snap, s.Chaos)
	case ViewVolumes:
		snap.Volumes = fill(s, &snap, s.Volumes)
	case ViewRedis:
		snap.Redis = fill(s, &snap, s.Redis)
	case ViewTimeline:
		snap.Timeline = fill(s, &snap, s.Timeline)
	}
	snap.Operations = slices.DeleteFunc(s.Operations.First(snapshotExtras), Operation.Finished)
	snap.Findings = s.Findings.First(snapshotExtras)
	snap.Problems = s.Findings.Troubled()
	snap.Warnings = max(0, s.Findings.Len()-snap.Problems)
	return snap
}

func fill[T Row](s *Store, snap *Snapshot, index *Index[T]) Page[T] {
	page := index.Page(snap.Query.Cursor, snap.Query.Height, snap.Query.Filter)
	snap.Query.Cursor = page.Cursor
	if row, ok := page.Selected(); ok {
		if workloads := row.Workloads(); len(workloads) > 0 {
			snap.Related = s.Related(workloads[0])
		}
	}
	return page
}

// Related gathers the rows of one workload.
func (s *Store) Related(workload Name) Related {
	row, _ := s.Workloads.Get(workload.String())
	return Related{
		Workload:   row,
		Roles:      s.Roles.Of(workload),
		Chaos:      s.Chaos.Of(workload),
		Volumes:    s.Volumes.Of(workload),
		Redis:      s.Redis.Of(workload),
		Databases:  s.Databases.Of(workload),
		Findings:   s.Findings.Of(workload),
		Operations: s.Operations.Of(workload),
	}
}

// named lists one workload, or none if its name is empty.
func named(namespace, workload string) []Name {
	if workload == "" {
		return nil
	}
	return []Name{{namespace, workload}}
}

// SelectedObject names the Kubernetes object behind the selected row.
func (snap *Snapshot) SelectedObject() (Ref, bool) {
	if role, ok := snap.Roles.Selected(); ok {
		return Ref{Kind: KindPod, Namespace: role.Namespace, Name: role.Pod}, true
	}
	if experiment, ok := snap.Chaos.Selected(); ok {
		return experiment.Ref(), true
	}
	if volume, ok := snap.Volumes.Selected(); ok {
		return Ref{Kind: KindClaim, Namespace: volume.Namespace, Name: volume.Claim}, true
	}
	if workload := snap.Related.Workload; workload.StatefulSet {
		return Ref{Kind: KindStatefulSet, Namespace: workload.Namespace, Name: workload.Name}, true
	}
	pod, ok := snap.SelectedPod()
	return Ref{Kind: KindPod, Namespace: pod.Namespace, Name: pod.Pod}, ok
}

// SelectedPod is the selected row's own pod, or else the primary of its workload, or else any member.
func (snap *Snapshot) SelectedPod() (Role, bool) {
	if role, ok := snap.Roles.Selected(); ok {
		return role, true
	}
	members := snap.Related.Roles
	if len(members) == 0 {
		return Role{}, false
	}
	wanted := func(r Role) bool { return r.Primary && r.Serving() }
	if volume, ok := snap.Volumes.Selected(); ok {
		wanted = func(r Role) bool { return r.Pod == volume.Pod }
	}
	return members[max(0, slices.IndexFunc(members, wanted))], true
}

// SelectedCluster gives the Redis Cluster that the selected row is, or is part of.
func (snap *Snapshot) SelectedCluster() (RedisCluster, error) {
	cluster, ok := snap.Redis.Selected()
	if !ok && len(snap.Related.Redis) > 0 {
		cluster, ok = snap.Related.Redis[0], true
	}
	switch {
	case !ok:
		return cluster, errors.New("select a Redis Cluster, or one of its pods, first")
	case cluster.Mode == "":
		return cluster, fmt.Errorf("%s is %s: %s", cluster.Name, cluster.State, cluster.Reason)
	case cluster.Mode != RedisClusterMode:
		return cluster, fmt.Errorf("%s does not run in cluster mode", cluster.Name)
	}
	return cluster, nil
}
