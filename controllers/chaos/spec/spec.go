// Package spec holds the specs of Chaos Mesh's resources that ballast carries out: their fields,
// defaults and validation, and the choice of targets. It talks to nothing.
package spec

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/ballast-ops/ballast/internal/yamlfile"
)

// DefaultDuration is the deadline of a fault that names none.
const DefaultDuration = 10 * time.Minute

// The kinds that ballast reconciles.
const (
	KindPod      = "PodChaos"
	KindNetwork  = "NetworkChaos"
	KindStress   = "StressChaos"
	KindSchedule = "Schedule"
)

// The actions of a PodChaos, and the one of a NetworkChaos that shapes nothing.
const (
	PodKill       = "pod-kill"
	PodFailure    = "pod-failure"
	ContainerKill = "container-kill"
	Partition     = "partition"
)

// Common is what every experiment has.
type Common struct {
	Choice
	Duration      string `json:"duration,omitempty"`
	RemoteCluster string `json:"remoteCluster,omitempty"`
}

// Pod is the spec of a PodChaos.
type Pod struct {
	Common
	Action         string   `json:"action"`
	ContainerNames []string `json:"containerNames,omitempty"`
	GracePeriod    int64    `json:"gracePeriod,omitempty"`
}

// Experiment has exactly one of its fields set. It is also how a Schedule holds its child's spec.
type Experiment struct {
	Pod     *Pod     `json:"podChaos,omitempty"`
	Network *Network `json:"networkChaos,omitempty"`
	Stress  *Stress  `json:"stressChaos,omitempty"`
}

// CarriesOut reports whether ballast can inject a kind by itself.
func CarriesOut(kind string) bool {
	return kind == KindPod || kind == KindNetwork || kind == KindStress
}

// CheckSpelling refuses a kind that differs from one of ballast's only in its capitals.
func CheckSpelling(kind string) error {
	for _, known := range []string{KindPod, KindNetwork, KindStress, KindSchedule} {
		if kind != known && strings.EqualFold(kind, known) {
			return fmt.Errorf("%q has the wrong capitals; write %s", kind, known)
		}
	}
	return nil
}

// Decode reads, defaults and validates the spec of an experiment in a namespace.
func Decode(kind, namespace string, node *yaml.Node) (e Experiment, err error) {
	if node == nil {
		return e, errors.New("it has no spec")
	}
	switch kind {
	case KindPod:
		err = yamlfile.Decode(node, &e.Pod)
	case KindNetwork:
		err = yamlfile.Decode(node, &e.Network)
	case KindStress:
		err = yamlfile.Decode(node, &e.Stress)
	default:
		return e, fmt.Errorf("ballast does not carry out %s; it needs Chaos Mesh running", kind)
	}
	if err == nil && e.Kind() == "" {
		return e, errors.New("its spec is empty")
	}
	if err == nil {
		err = e.check(namespace)
	}
	return e, under("spec", err)
}

// Kind names the field that is set.
func (e Experiment) Kind() string {
	switch {
	case e.Pod != nil:
		return KindPod
	case e.Network != nil:
		return KindNetwork
	case e.Stress != nil:
		return KindStress
	}
	return ""
}

// Body is the spec itself, for an encoder.
func (e Experiment) Body() any {
	switch {
	case e.Pod != nil:
		return e.Pod
	case e.Network != nil:
		return e.Network
	}
	return e.Stress
}

// Common gives the shared fields.
func (e Experiment) Common() *Common {
	switch {
	case e.Pod != nil:
		return &e.Pod.Common
	case e.Network != nil:
		return &e.Network.Common
	}
	return &e.Stress.Common
}

// Action names the fault.
func (e Experiment) Action() string {
	switch {
	case e.Pod != nil:
		return e.Pod.Action
	case e.Network != nil:
		return e.Network.Action
	}
	return "stress"
}

// IsOneShot reports whether an action happens once and has nothing to recover.
func IsOneShot(action string) bool {
	return slices.Contains([]string{PodKill, ContainerKill, "ec2-restart", "node-reset", "vm-restart"}, action)
}

// NeedsHelper reports whether the fault runs in the helper image.
func (e Experiment) NeedsHelper() bool { return e.Pod == nil || e.Pod.Action == ContainerKill }

// Containers gives the named containers, and whether records are for containers rather than pods.
func (e Experiment) Containers() (names []string, perContainer bool) {
	if e.Stress != nil {
		return e.Stress.ContainerNames, true
	}
	if e.Pod != nil && e.Pod.Action == ContainerKill {
		return e.Pod.ContainerNames, true
	}
	return nil, false
}

// The keys of the two selectors, as records name them.
const (
	MainKey   = "."
	TargetKey = ".Target"
)

// KeyedChoice is a selector with its key.
type KeyedChoice struct {
	Key string
	*Choice
}

// Choices lists the selectors.
func (e Experiment) Choices() []KeyedChoice {
	choices := []KeyedChoice{{MainKey, &e.Common().Choice}}
	if e.Network != nil && e.Network.Target != nil {
		choices = append(choices, KeyedChoice{TargetKey, e.Network.Target})
	}
	return choices
}

func (e Experiment) check(namespace string) error {
	common := e.Common()
	if err := common.check(namespace); err != nil {
		return err
	}
	if duration, err := time.ParseDuration(common.Duration); common.Duration != "" && (err != nil || duration <= 0) {
		return invalid("duration", "%q is not a length of time: write one such as 30s, 5m or 1h", common.Duration)
	}
	switch {
	case e.Network != nil:
		return e.Network.check(namespace)
	case e.Stress != nil:
		return e.Stress.check()
	case e.Pod.GracePeriod < 0:
		return invalid("gracePeriod", "it cannot be negative")
	case e.Pod.Action == ContainerKill && len(e.Pod.ContainerNames) == 0:
		return invalid("containerNames", "container-kill needs the names of the containers to kill")
	}
	return oneOf("action", e.Pod.Action, PodFailure, PodKill, ContainerKill)
}

// Unsupported names a field that is valid for Chaos Mesh but that ballast would not carry out.
func (e Experiment) Unsupported() error {
	switch stress := e.Stress; {
	case e.Common().RemoteCluster != "":
		return errors.New("spec.remoteCluster: ballast injects only in this cluster; use --context instead")
	case stress != nil && stress.StressngStressors != "":
		return errors.New("spec.stressngStressors: nothing carries this out, Chaos Mesh included; use spec.stressors, with options")
	case stress != nil && stress.Stressors.Memory != nil && stress.Stressors.Memory.OOMScoreAdj != 0:
		return errors.New("spec.stressors.memory.oomScoreAdj: ballast's helper has no privilege to set it; remove it")
	}
	return nil
}

func invalid(path, format string, args ...any) error {
	return &yamlfile.FieldError{Path: path, Err: fmt.Errorf(format, args...)}
}

// under puts an error's path below a field.
func under(field string, err error) error {
	if err == nil {
		return nil
	}
	return yamlfile.Within(field, 0, err)
}

func oneOf(path, value string, allowed ...string) error {
	if !slices.Contains(allowed, value) {
		return invalid(path, "%q is not one of %s", value, strings.Join(allowed, ", "))
	}
	return nil
}

func percent(path, text string) (float64, error) {
	value, err := strconv.ParseFloat(text, 64)
	if inRange := value >= 0 && value <= 100; err != nil || !inRange {
		return 0, invalid(path, "%q is not a number from 0 to 100; leave out any %% sign", text)
	}
	return value, nil
}
