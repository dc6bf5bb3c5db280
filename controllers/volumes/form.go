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
	claims  []state.Volume
}

// resizeTargets lists each claim template of the selected workload, the selected claim's first,
// and then single claims.
func resizeTargets(snap *state.Snapshot) (targets []resizeTarget) {
	claims := snap.Related.Volumes
	selected, onClaim := snap.Volumes.Selected()
	if onClaim && selected.Template == "" {
		return []resizeTarget{claimTarget(selected)}
	}
	// The workload's claims are read a moment after the page, and may lack the selected one.
	if onClaim {
		claims = slices.Insert(slices.DeleteFunc(slices.Clone(claims), func(v state.Volume) bool { return v.UID == selected.UID }), 0, selected)
	}
	offered := map[string]bool{}
	for _, v := range claims {
		if v.Template == "" {
			targets = append(targets, claimTarget(v))
		} else if !offered[v.Template] {
			offered[v.Template] = true
			siblings := slices.DeleteFunc(slices.Clone(claims), func(other state.Volume) bool { return other.Template != v.Template })
			targets = append(targets, templateTarget(siblings, len(siblings) < len(claims)))
		}
	}
	if onClaim {
		targets = append(targets, claimTarget(selected))
	}
	return targets
}

// presentSizes says what the claims have, since a request may be a mistake that was never granted.
func presentSizes(claims ...state.Volume) string {
	var sizes []string
	for _, v := range claims {
		if size := cmp.Or(v.Capacity, v.Requested); !slices.Contains(sizes, size) {
			sizes = append(sizes, size)
		}
	}
	return strings.Join(sizes, ", ")
}

func claimTarget(v state.Volume) resizeTarget {
	ref := state.Ref{Kind: state.KindClaim, Namespace: v.Namespace, Name: v.Claim}
	choice := action.Choice{Value: ref.String(), Note: "this claim alone, now " + presentSizes(v)}
	return resizeTarget{choice, ResizeRequest{Target: ref}, []state.Volume{v}}
}

// templateTarget names the volume only where there are several, as the subcommand's user would.
func templateTarget(claims []state.Volume, oneOfSeveral bool) resizeTarget {
	v := claims[0]
	request := ResizeRequest{Target: state.Ref{Kind: state.KindStatefulSet, Namespace: v.Namespace, Name: v.Workload}}
	if v.TidbCluster != "" {
		request.Target.Kind, request.Target.Name, request.Member = state.KindTidb, v.TidbCluster, v.Member
	}
	if oneOfSeveral {
		request.Volume = v.Template
	}
	note := fmt.Sprintf("%s, now %s", state.Count(len(claims), "claim"), presentSizes(claims...))
	if v.Redis != "" {
		request.Target.Kind, request.Target.Name, note = state.KindRedis, v.Redis, "all its claims, now "+presentSizes(claims...)
	}
	return resizeTarget{action.Choice{Value: request.Target.String() + " " + v.Template, Note: note}, request, claims}
}

func resizeForm(snap *state.Snapshot) (*action.Form, error) {
	targets := resizeTargets(snap)
	if len(targets) == 0 {
		return nil, errors.New("select a claim, or a workload that has one")
	}
	growable := slices.DeleteFunc(slices.Clone(targets), func(t resizeTarget) bool {
		return !slices.ContainsFunc(t.claims, func(v state.Volume) bool { return v.Fixed == "" })
	})
	if len(growable) == 0 {
		v := targets[0].claims[0]
		return nil, fmt.Errorf("%s cannot grow: %s", v.Claim, v.Fixed)
	}
	// An absolute size would be wrong for the next choice, where the volumes differ.
	suggested := state.SuggestSize(growable[0].claims)
	if slices.ContainsFunc(growable, func(t resizeTarget) bool { return state.SuggestSize(t.claims) != suggested }) {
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
