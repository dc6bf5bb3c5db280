package volumes

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/ballast-ops/ballast/internal/state"
)

// result reads the claims back. One that was passed over may have finished since. The resize fails
// if any will not reach the goal unless someone acts.
func (j *job) result(ctx context.Context) (state.Outcome, error) {
	claims, err := j.listClaims(ctx)
	if err != nil {
		return state.Outcome{}, err
	}
	var short []string
	for _, c := range claims {
		if note, noted := j.notes[c.Name]; !noted || note == leftByScaleIn {
			continue
		}
		now, err := j.steps.observe(ctx, c)
		switch {
		case err != nil:
			return state.Outcome{}, err
		case now.needsRestart || now.failed() || j.plan.Goal.unasked(c):
			short = append(short, c.Name)
		case now.phase == state.VolumeModified:
			delete(j.notes, c.Name)
		}
	}
	if len(short) > 0 {
		return state.Outcome{}, fmt.Errorf("%s; see to %s, then run the command again", j.summary(), state.JoinMax(short, 3))
	}
	return state.Outcome{Message: j.summary()}, nil
}

func (j *job) summary() string {
	finished, count := j.total, state.Count(j.total, "claim")
	for name := range j.notes {
		if j.plan.covers(name) {
			finished--
			count = fmt.Sprintf("%d of %s", finished, state.Count(j.total, "claim"))
		}
	}
	text := fmt.Sprintf("%s: %s at %s", j.target, count, j.plan.Goal)
	switch {
	case j.plan.Restore != nil:
		text += ", and the StatefulSet is back"
	case j.plan.Recreate:
		text += ", and the template with them"
	}
	parts := []string{text}
	for _, name := range slices.SortedFunc(maps.Keys(j.notes), state.CompareNames) {
		parts = append(parts, name+": "+j.notes[name])
	}
	if j.plan.Remains != "" {
		parts = append(parts, j.plan.Remains)
	}
	return strings.Join(parts, "; ")
}
