package ui

import (
	"errors"
	"fmt"
	"time"

	"github.com/ballast-ops/ballast/internal/state"
)

func offerDrill(snap *state.Snapshot) (*form, error) {
	pod, ok := selectedPod(snap)
	if !ok || pod.Role == "" {
		return nil, errors.New("select a workload whose pods have roles first")
	}
	fields := []field{
		choiceField("Fault",
			choice{"pause", "stop the primary until another takes over"},
			choice{"kill", "delete it; it is often back before any election"},
			choice{"partition", "cut its network; needs --chaos-image"}),
		textField("Expect within", "1m", "the fault lasts no longer"),
	}
	if len(snap.Related.Redis) > 0 {
		fields = append(fields, choiceField("Writes", choice{"no", "only watch"}, choice{"yes", "measure what a client sees"}))
	}
	fields, acceptsLoss := withLossField(snap, fields...)
	return &form{title: "Drill " + pod.Workload, fields: fields, request: func(values []string) (state.Request, error) {
		within, err := time.ParseDuration(values[1])
		if err != nil {
			return nil, fmt.Errorf("%q is not a duration: write one such as 30s or 2m", values[1])
		}
		return state.DrillRequest{
			Target: state.Ref{Kind: state.KindPod, Namespace: pod.Namespace, Name: pod.Pod},
			Fault:  values[0], ExpectWithin: within, Writes: len(values) > 2 && values[2] == "yes", AcceptLoss: acceptsLoss(values),
		}, nil
	}}, nil
}
