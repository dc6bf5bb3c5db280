package ui

import (
	"errors"
	"fmt"
	"slices"

	"github.com/ballast-ops/ballast/internal/state"
)

// resizeTarget is one thing that the resize key can grow.
type resizeTarget struct {
	choice
	request state.ResizeRequest
	claims  []state.Volume
}

// resizeTargets lists each claim template of the selected workload, the selected claim's first,
// and then single claims.
func resizeTargets(snap *state.Snapshot) (targets []resizeTarget) {
	claims := snap.Related.Volumes
	selected, onClaim := snap.Volumes.Selected()
	leading := claims
	if onClaim {
		leading = slices.Concat([]state.Volume{selected}, claims)
	}
	for _, v := range leading {
		if v.Template == "" && onClaim || slices.ContainsFunc(targets, func(t resizeTarget) bool { return v.Template != "" && t.claims[0].Template == v.Template }) {
			continue
		}
		if v.Template == "" {
			targets = append(targets, claimTarget(v))
			continue
		}
		siblings := slices.DeleteFunc(slices.Clone(claims), func(other state.Volume) bool { return other.Template != v.Template })
		if len(siblings) > 0 {
			targets = append(targets, templateTarget(siblings, len(siblings) < len(claims)))
		}
	}
	switch {
	case onClaim && selected.Template == "":
		return []resizeTarget{claimTarget(selected)}
	case onClaim:
		targets = append(targets, claimTarget(selected))
	}
	return targets
}

func claimTarget(v state.Volume) resizeTarget {
	ref := state.Ref{Kind: state.KindClaim, Namespace: v.Namespace, Name: v.Claim}
	return resizeTarget{choice{ref.String(), "this claim alone, now " + v.Requested}, state.ResizeRequest{Target: ref}, []state.Volume{v}}
}

// templateTarget names the volume only where there are several, as the subcommand's user would.
func templateTarget(claims []state.Volume, oneOfSeveral bool) resizeTarget {
	v := claims[0]
	request := state.ResizeRequest{Target: state.Ref{Kind: state.KindStatefulSet, Namespace: v.Namespace, Name: v.Workload}}
	if v.TidbCluster != "" {
		request.Target.Kind, request.Target.Name, request.Member = state.KindTidb, v.TidbCluster, v.Member
	}
	if oneOfSeveral {
		request.Volume = v.Template
	}
	note := fmt.Sprintf("%s, now %s", state.Count(len(claims), "claim"), v.Requested)
	return resizeTarget{choice{request.Target.String() + " " + v.Template, note}, request, claims}
}

func offerResize(snap *state.Snapshot) (*form, error) {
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
	which := field{label: "Volume"}
	for _, target := range growable {
		which.choices = append(which.choices, target.choice)
	}
	// An absolute size would be wrong for the next choice, where the volumes differ.
	suggested := state.SuggestSize(growable[0].claims)
	if slices.ContainsFunc(growable, func(t resizeTarget) bool { return state.SuggestSize(t.claims) != suggested }) {
		suggested = "+50%"
	}
	return &form{
		title: "Grow volumes", fields: []field{textField("Size", suggested, "or how much to add: +50Gi, +20%"), which},
		request: func(values []string) (_ state.Request, err error) {
			request := growable[slices.IndexFunc(growable, func(t resizeTarget) bool { return t.value == values[1] })].request
			request.Size, err = state.ParseSize(values[0])
			return request, err
		},
	}, nil
}
