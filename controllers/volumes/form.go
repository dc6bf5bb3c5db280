package volumes

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/ballast-ops/ballast/controllers/action"
	"github.com/ballast-ops/ballast/internal/state"
)

// resizeTarget is one thing that the resize key can grow.
type resizeTarget struct {
	choice  action.Choice
	request ResizeRequest
	pvcs    []state.Volume
}

// resizeTargets lists each volumeClaimTemplate of the selected workload, the selected PVC's first,
// and then single PVCs.
func resizeTargets(snap *state.Snapshot) (targets []resizeTarget) {
	pvcs := snap.Related.Volumes
	selected, onPVC := snap.Volumes.Selected()
	if onPVC && selected.Template == "" {
		return []resizeTarget{pvcTarget(selected)}
	}
	// The workload's PVCs are read a moment after the page, and may lack the selected one.
	if onPVC {
		pvcs = slices.Insert(slices.DeleteFunc(slices.Clone(pvcs), func(v state.Volume) bool { return v.UID == selected.UID }), 0, selected)
	}
	offered := map[string]bool{}
	for _, v := range pvcs {
		if v.Template == "" {
			targets = append(targets, pvcTarget(v))
		} else if !offered[v.Template] {
			offered[v.Template] = true
			siblings := slices.DeleteFunc(slices.Clone(pvcs), func(other state.Volume) bool { return other.Template != v.Template })
			targets = append(targets, templateTarget(siblings, len(siblings) < len(pvcs)))
		}
	}
	if onPVC {
		targets = append(targets, pvcTarget(selected))
	}
	return targets
}

// presentSizes says what the PVCs have, since a request may be a mistake that was never granted.
func presentSizes(pvcs ...state.Volume) string {
	var sizes []string
	for _, v := range pvcs {
		if size := cmp.Or(v.Capacity, v.Requested); !slices.Contains(sizes, size) {
			sizes = append(sizes, size)
		}
	}
	return strings.Join(sizes, ", ")
}

func pvcTarget(v state.Volume) resizeTarget {
	ref := state.Ref{Kind: state.KindClaim, Namespace: v.Namespace, Name: v.Claim}
	choice := action.Choice{Value: ref.String(), Note: "this PVC alone, now " + presentSizes(v)}
	return resizeTarget{choice, ResizeRequest{Target: ref}, []state.Volume{v}}
}

// templateTarget names the volume only where there are several, as the subcommand's user would.
func templateTarget(pvcs []state.Volume, oneOfSeveral bool) resizeTarget {
	v := pvcs[0]
	request := ResizeRequest{Target: state.Ref{Kind: state.KindStatefulSet, Namespace: v.Namespace, Name: v.Workload}}
	if v.TidbCluster != "" {
		request.Target.Kind, request.Target.Name, request.Member = state.KindTidb, v.TidbCluster, v.Member
	}
	if oneOfSeveral {
		request.Volume = v.Template
	}
	note := fmt.Sprintf("%s, now %s", state.Count(len(pvcs), "PVC"), presentSizes(pvcs...))
	if v.Redis != "" {
		request.Target.Kind, request.Target.Name, note = state.KindRedis, v.Redis, "all its PVCs, now "+presentSizes(pvcs...)
	}
	return resizeTarget{action.Choice{Value: request.Target.String() + " " + v.Template, Note: note}, request, pvcs}
}

func resizeForm(snap *state.Snapshot) (*action.Form, error) {
	targets := resizeTargets(snap)
	if len(targets) == 0 {
		return nil, errors.New("select a PVC, or a workload that has one")
	}
	growable := slices.DeleteFunc(slices.Clone(targets), func(t resizeTarget) bool {
		return !slices.ContainsFunc(t.pvcs, func(v state.Volume) bool { return v.Fixed == "" })
	})
	if len(growable) == 0 {
		v := targets[0].pvcs[0]
		return nil, fmt.Errorf("%s cannot grow: %s", v.Claim, v.Fixed)
	}
	// An absolute size would be wrong for the next choice, where the volumes differ.
	suggested := state.SuggestSize(growable[0].pvcs)
	if slices.ContainsFunc(growable, func(t resizeTarget) bool { return state.SuggestSize(t.pvcs) != suggested }) {
		suggested = "+50%"
	}
	var request ResizeRequest
	choose := func(t resizeTarget) {
		request.Target, request.Member, request.Volume = t.request.Target, t.request.Member, t.request.Volume
	}
	return action.NewForm("Grow volumes", &request,
		action.Parsed("Size", suggested, "or how much to add: +50Gi, +20%", &request.Size, state.ParseSize),
		action.Select("Volume", growable, func(t resizeTarget) action.Choice { return t.choice }, choose),
	), nil
}
