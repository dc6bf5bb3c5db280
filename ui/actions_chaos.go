package ui

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/ballast-ops/ballast/internal/state"
)

func offerApply(snap *state.Snapshot) (*form, error) {
	selected, ok := selectedPod(snap)
	if !ok {
		return nil, errors.New("select a pod, a workload or a Redis first")
	}
	pod := field{label: "Pod"}
	for _, member := range snap.Related.Roles {
		pod.choices = append(pod.choices, choice{member.Pod, strings.TrimSpace(member.Role + " " + member.Status)})
	}
	if len(pod.choices) == 0 {
		pod.choices = []choice{{selected.Pod, selected.Role}}
	}
	pod.choose(selected.Pod)
	fault := choiceField("Fault",
		choice{"pod-failure", "pause its containers until recovered"},
		choice{"pod-kill", "delete the pod, once"},
		choice{"partition", "cut its network; needs --chaos-image"},
		choice{"container-kill", "kill its first container; needs --chaos-image"})
	fields, acceptsLoss := withLossField(snap, pod, fault, textField("Duration", "2m", "then it is recovered; a kill ignores this"))
	return &form{
		title:  "Apply a fault to " + selected.Workload,
		fields: fields,
		request: func(values []string) (state.Request, error) {
			target := state.Ref{Kind: state.KindPod, Namespace: selected.Namespace, Name: values[0]}
			return state.FaultRequest{Pod: target, Action: values[1], Duration: values[2], AcceptLoss: acceptsLoss(values)}, nil
		},
	}, nil
}

// withLossField adds the form's --accept-loss, where a fault could lose data.
func withLossField(snap *state.Snapshot, fields ...field) (_ []field, accepted func(values []string) bool) {
	at := len(fields)
	for _, cluster := range snap.Related.Redis {
		if slices.ContainsFunc(cluster.Nodes, func(node state.RedisNode) bool { return cluster.RestartWarning(node.Pod) != "" }) {
			fields = append(fields, choiceField("Accept loss", choice{"no", "refuse a restart that can lose keys"}, choice{"yes", "a master has no persistence"}))
			break
		}
	}
	return fields, func(values []string) bool { return len(values) > at && values[at] == "yes" }
}

func offerRecover(snap *state.Snapshot) (*form, error) {
	candidates := snap.Related.Chaos
	if experiment, ok := snap.Chaos.Selected(); ok {
		candidates = []state.Experiment{experiment}
	}
	candidates = slices.DeleteFunc(slices.Clone(candidates), state.Experiment.Over)
	switch len(candidates) {
	case 0:
		return nil, errors.New("no fault is in force on the selected row; the Chaos view lists them all")
	case 1:
		return direct(state.RecoverRequest{Target: candidates[0].Ref()}), nil
	}
	which := field{label: "Experiment"}
	for _, e := range candidates {
		which.choices = append(which.choices, choice{e.Ref().String(), fmt.Sprintf("%s, %s", e.Action, e.State)})
	}
	return &form{title: "Recover", fields: []field{which}, request: func(values []string) (state.Request, error) {
		at := slices.IndexFunc(candidates, func(e state.Experiment) bool { return e.Ref().String() == values[0] })
		return state.RecoverRequest{Target: candidates[at].Ref()}, nil
	}}, nil
}
