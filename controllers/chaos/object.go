// Package chaos runs Chaos Mesh's experiments and Schedules with no daemon, and shows them beside
// a real Chaos Mesh.
package chaos

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"
	"go.yaml.in/yaml/v3"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ballast-ops/ballast/controllers/chaos/spec"
	"github.com/ballast-ops/ballast/controllers/workload/fault"
	"github.com/ballast-ops/ballast/internal/confirmed"
	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/internal/yamlfile"
)

// APIVersion is that of all Chaos Mesh's kinds.
const APIVersion = "chaos-mesh.org/v1alpha1"

const (
	finalizer        = "chaos-mesh/records"
	pauseAnnotation  = "experiment.chaos-mesh.org/pause"
	forcedAnnotation = "chaos-mesh.chaos-mesh.org/cleanFinalizer"

	// The real CRDs prune unknown status fields, so what else we store goes in annotations.
	targetsAnnotation  = "ballast.ops/targets"
	askedByAnnotation  = "ballast.ops/asked-by"
	manifestAnnotation = "ballast.ops/manifest"
	// recoveredByAnnotation holds the time of the last recover, a space, and who asked for it.
	recoveredByAnnotation = "ballast.ops/recovered-by"
	// acceptLossAnnotation is --accept-loss, for whichever process injects the fault.
	acceptLossAnnotation = "ballast.ops/accept-loss"
	// calledOffAnnotation stops a kill that has yet to happen, which the pause annotation cannot.
	calledOffAnnotation = "ballast.ops/called-off"
	// watcherAnnotation names a lasting process that will see the experiment to its end.
	watcherAnnotation = "ballast.ops/reconciler"
	targetsVersion    = 1
)

func resourceOf(kind string) schema.GroupVersionResource {
	plural := strings.ToLower(kind)
	if !strings.HasSuffix(plural, "chaos") {
		plural += "s"
	}
	return schema.GroupVersionResource{Group: "chaos-mesh.org", Version: "v1alpha1", Resource: plural}
}

func isChaosKind(kind string) bool { return slices.Contains(state.ChaosKinds(), strings.ToLower(kind)) }

// object is an experiment, a Schedule, or a Workflow or one of its nodes, as far as ballast reads it.
type object struct {
	Kind              string `json:"kind"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              json.RawMessage `json:"spec"`
	Status            status          `json:"status"`

	// brief is the part of the spec that every kind has.
	brief struct {
		Action, Duration, RemoteCluster, Schedule, Type string
	}
	targets targets
}

type status struct {
	Conditions []condition `json:"conditions,omitempty"`
	Experiment struct {
		DesiredPhase string   `json:"desiredPhase,omitempty"`
		Records      []record `json:"containerRecords,omitempty"`
	} `json:"experiment"`
	// Instances holds a number or an object, by kind. In a patch, null removes one.
	Instances map[string]json.RawMessage `json:"instances,omitempty"`

	// Active and Time are a Schedule's.
	Active []corev1.ObjectReference `json:"active,omitempty"`
	Time   *metav1.Time             `json:"time,omitempty"`
}

type condition struct {
	Type   string `json:"type"`
	Status string `json:"status"`
	Reason string `json:"reason,omitempty"`
}

type record struct {
	ID             string              `json:"id"`
	SelectorKey    string              `json:"selectorKey"`
	Phase          string              `json:"phase"`
	InjectedCount  int                 `json:"injectedCount"`
	RecoveredCount int                 `json:"recoveredCount"`
	Events         []state.RecordEvent `json:"events,omitempty"`
}

// key is unique even for a pod that both selectors chose.
func (r record) key() string {
	if r.SelectorKey == spec.MainKey {
		return r.ID
	}
	return r.ID + " " + r.SelectorKey
}

// targets is what records cannot hold. It is stored in the same write as they are.
type targets struct {
	Version int `json:"version"`
	// Spec is the hash of the spec that the targets were chosen for.
	Spec     string            `json:"spec"`
	Records  map[string]target `json:"records,omitempty"`
	External []fault.Peer      `json:"external,omitempty"`
}

type target struct {
	UID         types.UID `json:"uid"`
	IP          string    `json:"ip,omitempty"`
	ContainerID string    `json:"containerID,omitempty"`
	// GaveUp is why the record is tried no more.
	GaveUp string `json:"gaveUp,omitempty"`
	// Unconfirmed is true where the fault was sent and undone, but never seen to take effect.
	Unconfirmed bool `json:"unconfirmed,omitempty"`
	// Lost is what became of a pod that went while it had the fault.
	Lost string `json:"lost,omitempty"`
}

func decode(stored *unstructured.Unstructured) (*object, error) {
	text, err := json.Marshal(stored.Object)
	o := &object{}
	if err == nil {
		err = json.Unmarshal(text, o)
	}
	if note := o.Annotations[targetsAnnotation]; err == nil && note != "" {
		if err = json.Unmarshal([]byte(note), &o.targets); err == nil && o.targets.Version != targetsVersion {
			err = fmt.Errorf("its targets are in format %d; use a newer ballast", o.targets.Version)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("cannot read %s %s: %w", stored.GetKind(), stored.GetName(), err)
	}
	_ = json.Unmarshal(o.Spec, &o.brief) // a bad spec is reported by whoever would carry it out
	return o, nil
}

func (o *object) specNode() *yaml.Node {
	if documents, err := yamlfile.Documents(o.Spec); err == nil && len(documents) == 1 {
		return yamlfile.Unplaced(documents[0])
	}
	return nil
}

// experiment gives the spec, or why ballast will not carry it out.
func (o *object) experiment() (spec.Experiment, error) {
	e, err := spec.Decode(o.Kind, o.Namespace, o.specNode())
	if err == nil {
		err = e.Unsupported()
	}
	return e, err
}

func hash(text []byte) string { return fmt.Sprintf("%.8x", sha256.Sum256(text)) }

func (o *object) ref() state.Ref {
	return state.Ref{Kind: strings.ToLower(o.Kind), Namespace: o.Namespace, Name: o.Name}
}

func (o *object) reference() corev1.ObjectReference {
	return corev1.ObjectReference{APIVersion: APIVersion, Kind: o.Kind, Namespace: o.Namespace, Name: o.Name, UID: o.UID}
}

func (o *object) owner() fault.Owner {
	return fault.Owner{Kind: strings.ToLower(o.Kind), Namespace: o.Namespace, Name: o.Name, UID: o.UID}
}

func (o *object) confirmedID() confirmed.ID { return confirmed.Of(o.UID, o.Spec) }
func (o *object) records() []record         { return o.Status.Experiment.Records }
func (o *object) paused() bool              { return o.Annotations[pauseAnnotation] == "true" }
func (o *object) oneShot() bool             { return spec.IsOneShot(o.brief.Action) }

// chosenByUs is false where Chaos Mesh made the records, or nobody has yet.
func (o *object) chosenByUs() bool { return o.targets.Version != 0 && len(o.records()) > 0 }

// needsDaemon is true of a network or stress experiment whose records Chaos Mesh made. They hold
// neither the far ends' addresses nor anything that ballast could undo.
func (o *object) needsDaemon() bool {
	return len(o.records()) > 0 && !o.chosenByUs() && o.Kind != spec.KindPod
}

// leftToAsker is true of an experiment from a ballast command, until it has been recovered once.
// That command injects it, with the images and flags that its user gave.
func (o *object) leftToAsker() bool {
	return o.Kind != spec.KindSchedule && o.Annotations[askedByAnnotation] != "" &&
		!slices.ContainsFunc(o.records(), func(r record) bool { return r.RecoveredCount > 0 })
}

func (o *object) edited() bool { return o.chosenByUs() && o.targets.Spec != hash(o.Spec) }

func (o *object) action() string {
	if o.Kind == spec.KindStress {
		return "stress"
	}
	return cmp.Or(o.brief.Action, o.brief.Type)
}

// deadline counts from creation, paused time included, as Chaos Mesh does.
func (o *object) deadline() time.Time {
	duration, err := time.ParseDuration(o.brief.Duration)
	if err != nil {
		duration = spec.DefaultDuration
	}
	return o.CreationTimestamp.Add(duration)
}

// desire gives the desired phase, and the reason of the Event for a change to it.
func (o *object) desire(now time.Time) (phase, reason string) {
	switch {
	case o.DeletionTimestamp != nil:
		return state.DesireStop, "Deleted"
	case o.Annotations[calledOffAnnotation] == "true" || o.edited():
		return state.DesireStop, "Paused"
	case o.oneShot():
		return state.DesireRun, ""
	case now.After(o.deadline()):
		return state.DesireStop, "TimeUp"
	case o.paused():
		return state.DesireStop, "Paused"
	}
	return state.DesireRun, "Started"
}

// tookEffect reports whether a record's fault was ever read back from its target.
func (o *object) tookEffect(r record) bool {
	return r.InjectedCount > 0 && !o.targets.Records[r.key()].Unconfirmed
}

// inForce reports whether a fault is, or may be, in place.
func (o *object) inForce() bool {
	return slices.ContainsFunc(o.records(), func(r record) bool {
		return r.Phase != state.NotInjected && (r.Phase != state.Injected || !o.oneShot())
	})
}

// over reports whether nothing is in force and nothing is still to come.
func (o *object) over(now time.Time) bool {
	if phase, _ := o.desire(now); phase == state.DesireStop || o.inForce() {
		return !o.inForce()
	}
	if len(o.records()) == 0 {
		return o.selectionReason() == spec.ErrDrewNone.Error()
	}
	return !slices.ContainsFunc(o.records(), func(r record) bool {
		return r.Phase == state.NotInjected && o.targets.Records[r.key()].GaveUp == ""
	})
}

func (o *object) selectionReason() string {
	return lo.FindOrElse(o.Status.Conditions, condition{}, func(c condition) bool { return c.Type == "Selected" }).Reason
}

func (o *object) injection(r record) fault.Injection {
	namespace, rest, _ := strings.Cut(r.ID, "/")
	pod, container, _ := strings.Cut(rest, "/")
	chosen := o.targets.Records[r.key()]
	return fault.Injection{
		Owner: o.owner(), Until: o.deadline(), Slot: r.SelectorKey + container, Round: r.RecoveredCount, AcceptLoss: o.Annotations[acceptLossAnnotation] == "true",
		Target: fault.Target{Namespace: namespace, Pod: pod, UID: chosen.UID, Container: container, ContainerID: chosen.ContainerID},
	}
}

// IsActiveSchedule reports whether a resource is a Schedule that is not paused.
func IsActiveSchedule(resource *unstructured.Unstructured) bool {
	return resource.GetKind() == spec.KindSchedule && resource.GetAnnotations()[pauseAnnotation] != "true"
}
