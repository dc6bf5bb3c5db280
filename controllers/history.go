package controllers

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"path/filepath"
	"slices"
	"time"

	"github.com/samber/lo"

	"github.com/ballast-ops/ballast/controllers/history"
	"github.com/ballast-ops/ballast/controllers/incident"
	"github.com/ballast-ops/ballast/controllers/timeline"
	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
)

func (e *Engine) openHistory(dir string) {
	e.recorder = &history.Recorder{
		Folder: history.Folder{Dir: filepath.Join(dir, "history"), Size: e.settings.HistorySize, Retention: e.settings.MirrorRetention},
		Store:  e.store, Heard: e.client.Link.LastHeard, SleptSince: e.workers.SleptSince, Report: e.reportStorage,
	}
}

// recordsHistory is false in a pod, since nobody reads it there.
func (e *Engine) recordsHistory() bool {
	s := e.settings
	return e.client != nil && s.Process.StaysUp && s.MirrorSize > 0 && s.HistorySize > 0 && (s.Process.ShowsMirror || !kube.InCluster())
}

// watchHistory is for a process that watches everything.
func (e *Engine) watchHistory() {
	if e.settings.Process.Records {
		timeline.WatchKubernetes(e.systems.shared.Config)
	}
	if e.settings.Process.Unattended && !e.settings.ReadOnly {
		timeline.Publish(e.systems.shared.Config)
	}
	if e.recordsHistory() {
		e.recorder.Follow()
		e.workers.Go("history", e.recorder.Run)
	} else if e.client != nil {
		e.recorder.Expire(time.Now())
	}
}

// Past gives a player at a moment of what this state folder has seen. It asks the cluster nothing.
func (e *Engine) Past(at time.Time) (*history.Player, error) {
	if e.recorder == nil {
		return nil, state.Refuse("there is no history without a cluster")
	}
	e.mu.Lock()
	recording := e.started["history"] && e.recordsHistory()
	e.mu.Unlock()
	if recording {
		e.recorder.Flush()
	}
	status := e.store.Status()
	player := &history.Player{Source: e.recorder.Folder, Context: status.Context, Namespaces: status.Namespaces, Events: e.store.Timeline.All}
	return player, player.Seek(at)
}

// UnreadHistory says which parts of the team's timeline could not be read.
func (e *Engine) UnreadHistory() []string { return e.systems.shared.Unread() }

// Incident drafts the report of a span, once the engine has settled. An empty target means everything in scope.
func (e *Engine) Incident(target state.Ref, span state.Span, untilNow bool) (incident.Report, error) {
	events, workloads, err := e.store.EventsOf(target)
	if err != nil {
		return incident.Report{}, err
	}
	record := incident.Record{
		Context: e.store.Status().Context, Span: span, Events: events, Workloads: workloads, UntilNow: untilNow,
		Watched: e.watched(workloads), Unread: e.UnreadHistory(), Stale: !e.store.Status().Observing(),
	}
	if target.Name != "" {
		record.Target = target.String()
	}
	return incident.Draft(record), nil
}

// TimelineGaps says, for each namespace, in which parts of a span the timeline's silence proves nothing.
func (e *Engine) TimelineGaps(span state.Span) (warnings []string) {
	watched := e.watched(e.store.Workloads.All())
	for _, namespace := range slices.Sorted(maps.Keys(watched)) {
		gaps := lo.FilterMap(span.Without(watched[namespace]), func(gap state.Span, _ int) (string, bool) {
			return state.Timestamp(gap.From) + " to " + state.Timestamp(gap.Until), gap.Until.Sub(gap.From) > time.Second
		})
		if len(gaps) > 0 {
			warnings = append(warnings, fmt.Sprintf("nothing is on record as watching %s from %s", cmp.Or(namespace, "the cluster"), state.JoinMax(gaps, 3)))
		}
	}
	return warnings
}

// watched gives, for each namespace in scope, the times of which the timeline is whole.
func (e *Engine) watched(workloads []state.Workload) map[string][]state.Span {
	shared, namespaces := e.systems.shared.Watched(), e.cache.Scope.Namespaces
	if len(namespaces) == 0 {
		namespaces = slices.Concat(lo.Keys(shared), lo.Map(workloads, func(w state.Workload, _ int) string { return w.Namespace }))
	}
	// The timeline says nothing of a time whose events it has dropped.
	known := state.Span{From: time.Now().Add(-e.settings.MirrorRetention), Until: time.Now()}
	if all := e.store.Timeline.All(); len(all) >= state.TimelineLimit {
		known.From = lo.Latest(known.From, all[len(all)-1].Time)
	}
	return lo.SliceToMap(lo.CoalesceSliceOrEmpty(lo.Uniq(namespaces), []string{""}), func(namespace string) (string, []state.Span) {
		return namespace, known.Without(known.Without(slices.Concat(shared[namespace], history.Watched(e.recorder.Folder, namespace))))
	})
}

// WriteRecording saves a span of the namespaces in scope. hasRows is false where it holds only the timeline.
func (e *Engine) WriteRecording(out io.Writer, span state.Span) (hasRows bool, _ error) {
	status := e.store.Status()
	recording := history.Recording{Context: status.Context, Namespaces: status.Namespaces, Span: span}
	recording.Events = slices.DeleteFunc(e.store.Timeline.All(), func(event state.Event) bool { return !span.Holds(event.Time) })
	return recording.Write(out, e.recorder.Folder)
}
