package state

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/samber/lo"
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
	Diagnoses  []Diagnosis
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
	Findings []Finding
	Tally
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
	snap.Tally = s.Tally()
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

// Tally counts what the header and `check` sum up.
type Tally struct {
	Total    int `json:"workloads"`
	Problems int `json:"problems"`
	Warnings int `json:"warnings"`
	// Unchecked counts all that could not be read.
	Unchecked int `json:"unchecked"`
	// ReadinessOnly counts the workloads that have no driver.
	ReadinessOnly int `json:"readinessOnly"`
	// Pending counts the databases that are yet to be asked.
	Pending int `json:"-"`
}

// Plus adds the counts of another cluster.
func (t Tally) Plus(other Tally) Tally {
	return Tally{
		t.Total + other.Total, t.Problems + other.Problems, t.Warnings + other.Warnings,
		t.Unchecked + other.Unchecked, t.ReadinessOnly + other.ReadinessOnly, t.Pending + other.Pending,
	}
}

// Tally counts the rows as they are now.
func (s *Store) Tally() Tally {
	own := lo.CountValuesBy(s.Status().Unchecked(), func(f Finding) Severity { return f.Severity })
	return Tally{
		Total: s.Workloads.Len(), Problems: s.Findings.Count(string(Problem)), Warnings: s.Findings.Count(string(Warning)) + own[Warning],
		Unchecked: s.Findings.Count(string(Unchecked)) + own[Unchecked], ReadinessOnly: s.Workloads.Count(ClassReadinessOnly), Pending: s.Databases.Count(ClassPending),
	}
}

// PartsOf lists the workloads that make up one database together with this one, or else just this one.
func (s *Store) PartsOf(workload Name) []Name {
	for _, database := range s.Databases.Of(workload) {
		if len(database.Parts) > 1 {
			return database.Parts
		}
	}
	return []Name{workload}
}

// Related gathers the rows of the database that a workload is, or is part of.
func (s *Store) Related(workload Name) Related {
	parts := s.PartsOf(workload)
	row, _ := s.Workloads.Get(parts[0].String())
	return Related{
		Workload:   row,
		Roles:      s.Roles.OfAll(parts),
		Chaos:      s.Chaos.OfAll(parts),
		Volumes:    s.Volumes.OfAll(parts),
		Redis:      s.Redis.OfAll(parts),
		Databases:  s.Databases.OfAll(parts),
		Diagnoses:  s.Diagnoses.OfAll(parts),
		Findings:   s.Findings.OfAll(parts),
		Operations: s.Operations.OfAll(parts),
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
	if target := snap.Related.Workload.Target; target.Name != "" && target.Kind != KindWorkload {
		return target, true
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

// Find gathers the rows of the database that a target names, or is a member of.
func (s *Store) Find(target Ref) (Related, bool) {
	var byName *Workload
	for _, w := range s.Workloads.All() {
		named := w.Name == target.Name || slices.Contains(w.Workloads(), Name{target.Namespace, target.Name})
		switch {
		case w.Namespace != target.Namespace:
		case w.Target == target, target.Kind == KindWorkload && w.Name == target.Name:
			return s.Related(w.Workloads()[0]), true
		case target.Kind == KindPod || target.Kind == KindStatefulSet && !named:
			// Crunchy has a StatefulSet for each member.
			pod := lo.Ternary(target.Kind == KindPod, target.Name, target.Name+"-0")
			if slices.ContainsFunc(s.Roles.OfAll(w.Workloads()), func(role Role) bool { return role.Pod == pod }) {
				return s.Related(w.Workloads()[0]), true
			}
		case named && target.Kind != KindCluster:
			byName = &w
		}
	}
	if byName == nil {
		return Related{}, false
	}
	return s.Related(byName.Workloads()[0]), true
}
