package chaos

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/samber/lo"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ballast-ops/ballast/controllers/chaos/spec"
	"github.com/ballast-ops/ballast/controllers/workload/fault"
	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/manifest"
	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/internal/yamlfile"
)

// draft is a document on its way to the cluster.
type draft struct {
	kind string
	meta metav1.ObjectMeta
	// experiment is a Schedule's child if schedule is set.
	experiment spec.Experiment
	schedule   *spec.Schedule
	// foreign is the spec of a kind that only Chaos Mesh carries out; experiment is then empty.
	foreign map[string]json.RawMessage
	wrap    func(error) error

	picks []pick
	// existing is the object of this name that is already there.
	existing *object
}

func (d *draft) ref() state.Ref {
	return state.Ref{Kind: strings.ToLower(d.kind), Namespace: d.meta.Namespace, Name: d.meta.Name}
}

// body is the spec, for an encoder.
func (d *draft) body() any {
	switch {
	case d.foreign != nil:
		return d.foreign
	case d.schedule != nil:
		return d.schedule
	}
	return d.experiment.Body()
}

func (d *draft) action() string {
	if d.foreign != nil {
		return d.kind
	}
	return d.experiment.Action()
}

// TargetNamespaces gives the namespaces in which a document's selectors look for pods, if it can be read.
func TargetNamespaces(document manifest.Document) (namespaces []string) {
	home, node := document.Name.Namespace, yamlfile.Field(document.Root, "spec")
	var e spec.Experiment
	var err error
	switch {
	case document.APIVersion != APIVersion:
		return nil
	case document.Kind == spec.KindSchedule:
		var schedule *spec.Schedule
		if schedule, err = spec.DecodeSchedule(home, node); err == nil {
			e = schedule.Experiment
		}
	default:
		e, err = spec.Decode(document.Kind, home, node)
	}
	if err != nil {
		return nil
	}
	for _, choice := range e.Choices() {
		namespaces = append(namespaces, choice.Selector.Scope()...)
	}
	return namespaces
}

// readDocument checks one document. With defersToOperator, Chaos Mesh will carry it out.
func (c *Applier) readDocument(document manifest.Document, defersToOperator bool) (*draft, error) {
	var envelope struct {
		APIVersion string            `json:"apiVersion"`
		Kind       string            `json:"kind"`
		Metadata   metav1.ObjectMeta `json:"metadata"`
		Spec       yamlfile.Skip     `json:"spec"`
		// A manifest saved from a cluster has a status, which means nothing here.
		Status yamlfile.Skip `json:"status"`
	}
	if err := yamlfile.Decode(document.Root, &envelope); err != nil {
		return nil, err
	}
	d := &draft{kind: document.Kind, wrap: document.Wrap, meta: metav1.ObjectMeta{
		Namespace: document.Name.Namespace, Name: document.Name.Name, Labels: envelope.Metadata.Labels,
		Annotations: lo.OmitByKeys(envelope.Metadata.Annotations, []string{targetsAnnotation, watcherAnnotation, calledOffAnnotation, byScheduleAnnotation}),
	}}
	if !isChaosKind(d.kind) {
		return nil, fmt.Errorf("kind: %q is not an experiment or a Schedule; write PodChaos, NetworkChaos, StressChaos or Schedule, and use kubectl for a Workflow", d.kind)
	}
	node := yamlfile.Field(document.Root, "spec")
	childKind := yamlfile.Text(node, "type")
	if err := spec.CheckSpelling(d.kind); err != nil {
		return nil, fmt.Errorf("kind: %w", err)
	} else if err := spec.CheckSpelling(childKind); err != nil {
		return nil, fmt.Errorf("spec.type: %w", err)
	}
	var err error
	switch {
	case defersToOperator && node != nil && !spec.CarriesOut(d.kind) && !spec.CarriesOut(childKind):
		err = yamlfile.Decode(node, &d.foreign)
	case d.kind == spec.KindSchedule:
		if d.schedule, err = spec.DecodeSchedule(d.meta.Namespace, node); err == nil {
			d.experiment = d.schedule.Experiment
		}
	default:
		d.experiment, err = spec.Decode(d.kind, d.meta.Namespace, node)
	}
	if err != nil {
		return nil, err
	}
	return d, c.checkDraft(d, defersToOperator)
}

func (c *Applier) checkDraft(d *draft, defersToOperator bool) error {
	text := lo.Must(json.Marshal(d.body()))
	// The stored spec has its pods pinned, so this is how the same manifest is known again.
	d.meta.Annotations[manifestAnnotation], d.meta.Annotations[askedByAnnotation] = hash(text), kube.Person()
	if d.foreign != nil {
		return nil
	}
	switch e := d.experiment; {
	case d.schedule != nil && len(d.meta.Name) > 56:
		return errors.New("metadata.name: a Schedule's name may have at most 56 characters")
	case d.schedule == nil && d.meta.Annotations[pauseAnnotation] == "true":
		return fmt.Errorf("the annotation %s is no dry run, and a kill fires despite it; remove it and use --dry-run", pauseAnnotation)
	case e.Unsupported() != nil && (!defersToOperator || e.Stress != nil && e.Stress.StressngStressors != "" || e.Common().RemoteCluster != ""):
		return e.Unsupported()
	case !defersToOperator && e.NeedsHelper() && c.Injector.HelperImage == "":
		return fault.ErrNoHelperImage
	}
	return nil
}

// pinTargets chooses the pods, and writes them and the deadline into the spec, so that they hold for
// whoever reconciles it. It gives what the plan should say of that.
func (c *Applier) pinTargets(ctx context.Context, d *draft) (notes []string, err error) {
	if d.foreign != nil {
		return c.pinForeignTargets(ctx, d)
	}
	common := d.experiment.Common()
	if common.Duration == "" && !spec.IsOneShot(d.action()) {
		common.Duration = state.FormatDuration(spec.DefaultDuration)
		notes = append(notes, fmt.Sprintf("%s names no duration, so it gets the default of %s.", d.meta.Name, common.Duration))
	}
	d.picks, err = c.selector.pickAll(ctx, d.meta.Namespace, d.experiment, d.schedule == nil)
	if d.schedule != nil && errors.Is(err, errNoMatch) {
		notes, err = append(notes, fmt.Sprintf("For %s, %v", d.meta.Name, err)), nil
	}
	if err != nil {
		return nil, err
	}
	if d.schedule != nil {
		for _, choice := range d.experiment.Choices() {
			spareProtected(choice.Selector, d.picks, choice.Key)
		}
	} else if err := recordsFor(d.experiment, d.picks).err; err != nil {
		return nil, err
	} else {
		for _, p := range d.picks {
			p.Pin(p.pods)
		}
	}
	if network := d.experiment.Network; network != nil && len(network.ExternalTargets) > 0 {
		peers, err := c.selector.resolveAll(ctx, network.ExternalTargets)
		if err != nil {
			return nil, err
		}
		addresses := lo.Map(peers, func(peer fault.Peer, _ int) string {
			return strings.TrimSuffix(fmt.Sprintf("%s:%d", peer.Prefix, peer.Port), ":0")
		})
		notes = append(notes, "External targets, as resolved from here: "+state.JoinMax(addresses, 8)+".")
	}
	return notes, nil
}

// spareProtected writes the protection into a Schedule's selector, for Chaos Mesh to honour too.
func spareProtected(selector *spec.Selector, picks []pick, key string) {
	if len(selector.Pods) == 0 {
		selector.ExpressionSelectors = append(selector.ExpressionSelectors,
			metav1.LabelSelectorRequirement{Key: fault.ProtectedLabel, Operator: metav1.LabelSelectorOpNotIn, Values: []string{"true"}})
		return
	}
	for _, p := range picks {
		for namespace, names := range selector.Pods {
			if p.Key == key {
				selector.Pods[namespace] = slices.DeleteFunc(names, func(name string) bool { return slices.Contains(p.spared, name) })
			}
		}
	}
}

// pinForeignTargets pins the pods of a kind that Chaos Mesh carries out. The API server checks the rest.
func (c *Applier) pinForeignTargets(ctx context.Context, d *draft) ([]string, error) {
	if d.foreign["selector"] == nil || d.kind == "PhysicalMachineChaos" {
		return []string{fmt.Sprintf("ballast cannot tell what %s will hit; Chaos Mesh chooses.", d.meta.Name)}, nil
	}
	shared := map[string]json.RawMessage{"action": json.RawMessage(`"` + spec.PodFailure + `"`)}
	for _, field := range []string{"selector", "mode", "value", "duration"} {
		shared[field] = d.foreign[field]
	}
	standIn := &object{Kind: spec.KindPod, ObjectMeta: d.meta}
	standIn.Spec, _ = json.Marshal(shared) // its parts are JSON already
	e, err := standIn.experiment()
	if err != nil {
		return nil, err
	}
	pinned := &draft{meta: d.meta, experiment: e}
	notes, err := c.pinTargets(ctx, pinned)
	if err != nil {
		return nil, err
	}
	d.picks = pinned.picks
	delete(d.foreign, "value")
	text, _ := json.Marshal(e.Common()) // it holds only strings
	return notes, json.Unmarshal(text, &d.foreign)
}
