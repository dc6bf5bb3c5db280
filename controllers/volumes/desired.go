package volumes

import (
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/ballast-ops/ballast/controllers/runner"
	"github.com/ballast-ops/ballast/controllers/volumes/tidb"
	"github.com/ballast-ops/ballast/internal/state"
)

// desiredState is what operations and TidbClusters want of PVCs.
type desiredState struct {
	mu sync.Mutex
	// resizes holds the unfinished operations, and desired the volumes of TidbClusters by stem.
	resizes map[state.Name]resize
	desired map[state.Name]desired
}

type resize struct {
	plan
	started time.Time
}

type desired struct {
	tidb.Volume
	cluster string
	paused  bool
}

func (d desired) goal() goal {
	return goal{Size: d.Size, Class: d.Class, AttributesClass: d.AttributesClass}
}

// desiredOf gives the volumes of a TidbCluster by stem.
func desiredOf(object *unstructured.Unstructured) map[state.Name]desired {
	if object == nil {
		return nil
	}
	cluster, err := tidb.Decode(object)
	if err != nil {
		return nil
	}
	volumes := map[state.Name]desired{}
	for _, member := range tidb.Members() {
		for _, v := range cluster.Volumes(member) {
			volumes[state.Name{Namespace: cluster.Namespace, Name: stemOf(v.Name, cluster.StatefulSet(member))}] = desired{v, cluster.Name, cluster.Spec.Paused}
		}
	}
	return volumes
}

// noteJournal gives the plan whose PVCs are affected. journal is nil for one that is gone.
func (all *desiredState) noteJournal(name state.Name, journal *runner.Journal) plan {
	p, isResize := planOf(journal)
	all.mu.Lock()
	defer all.mu.Unlock()
	if isResize && !journal.State.Final() {
		all.resizes[name] = resize{p, journal.Started}
	} else {
		p = all.resizes[name].plan
		delete(all.resizes, name)
	}
	return p
}

// noteCluster gives the stems of the PVCs that are affected.
func (all *desiredState) noteCluster(before, after *unstructured.Unstructured) []state.Name {
	was, is := desiredOf(before), desiredOf(after)
	all.mu.Lock()
	defer all.mu.Unlock()
	for stem := range was {
		delete(all.desired, stem)
	}
	maps.Copy(all.desired, is)
	return slices.AppendSeq(slices.Collect(maps.Keys(was)), maps.Keys(is))
}

func (all *desiredState) resizing(stem state.Name) bool {
	all.mu.Lock()
	defer all.mu.Unlock()
	for name, r := range all.resizes {
		if name.Namespace == stem.Namespace && stemOf(r.Volume, r.Set) == stem.Name {
			return true
		}
	}
	return false
}

// of finds the desired change of a PVC, and fills in what its source knows of it. An operation
// outranks a TidbCluster.
func (all *desiredState) of(c *claim, stem state.Name, row *state.Volume) (w *desiredChange, invalid error) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if d, ok := all.desired[stem]; ok {
		row.TidbCluster, row.Member, invalid = d.cluster, d.Member, d.Invalid
		w = &desiredChange{goal: d.goal(), reason: fmt.Sprintf("tc/%s asks for %s", d.cluster, d.goal()), paced: true}
		if d.paused {
			w.reason += ", but is paused"
		}
	}
	for name, r := range all.resizes {
		if name.Namespace != c.Namespace || !r.covers(c.Name) {
			continue
		}
		if r.Set != "" { // it may be between its delete and its create
			row.Workload, row.Template = state.Sanitize(r.Set), state.Sanitize(r.Volume)
		}
		w, invalid = nil, nil
		if r.Goal.unasked(c) {
			w = &desiredChange{goal: r.Goal, reason: fmt.Sprintf("queued for %s, %s", r.Goal, r.pace()), since: r.started}
		}
	}
	return w, invalid
}
