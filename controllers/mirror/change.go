package mirror

import (
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
)

type verb int

const (
	put verb = iota
	remove
	// missing is a 404, which names no UID.
	missing
	listed
	absent
	current
)

// change is one step, to be applied in order.
type change struct {
	verb   verb
	subset kube.Subset
	at     time.Time
	object Copy
	list   *List
	why    state.SourceState
}

// List is a complete list of a subset.
type List struct {
	Objects []Copy
	Version string
	// Begun is when a consistent list was asked for. Whatever was stored before then gives way to
	// it, as it must after etcd is restored. It is zero for a list that may be out of date.
	Begun time.Time
}

// Put stores one object, unless a newer one is there.
func (m *Mirror) Put(subset kube.Subset, object Copy) {
	m.enqueue(change{verb: put, subset: subset, at: time.Now(), object: object})
}

// Delete removes an object, but no other of its name.
func (m *Mirror) Delete(subset kube.Subset, object Copy) {
	m.enqueue(change{verb: remove, subset: subset, at: time.Now(), object: object})
}

// Missing removes what was stored under a name before the server was asked, and answered 404.
func (m *Mirror) Missing(resource schema.GroupVersionResource, name state.Name, asked time.Time) {
	m.enqueue(change{verb: missing, subset: kube.Subset{Resource: resource}, at: asked, object: Copy{name: name}})
}

// Listed makes a subset hold the objects of a list and no others.
func (m *Mirror) Listed(subset kube.Subset, list List) {
	m.enqueue(change{verb: listed, subset: subset, at: time.Now(), list: &list})
}

// Current says that every change of a listed subset up to a moment has been handed over.
func (m *Mirror) Current(subset kube.Subset, asOf time.Time) {
	m.enqueue(change{verb: current, subset: subset, at: asOf})
}
