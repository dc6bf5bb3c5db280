package history

import (
	"slices"
	"time"

	"github.com/samber/lo"

	"github.com/ballast-ops/ballast/internal/state"
)

// Player shows the rows as they were at one moment. It is not safe for concurrent use.
type Player struct {
	Source  Source
	Context string
	// Namespaces is empty for all.
	Namespaces []string
	// Events gives the whole timeline.
	Events func() []state.Event

	at    time.Time
	store *state.Store
	// shown is nil in a gap. The store has its first count changes.
	shown *segment
	name  string
	count int
}

// Store holds the rows of the last Seek or Step.
func (p *Player) Store() *state.Store { return p.store }

func (p *Player) entries() []entry {
	return slices.DeleteFunc(p.Source.entries(), func(e entry) bool { return !e.touches(p.Namespaces) })
}

// Seek goes to a moment. Where nothing was watching there are no rows, and the status says so.
func (p *Player) Seek(at time.Time) error {
	if p.shown == nil || !p.shown.Holds(at) || !p.shown.covers(p.Namespaces) {
		if err := p.load(at); err != nil {
			return err
		}
	}
	past := state.Past{At: at, InGap: p.shown == nil}
	if _, past.Recording = p.Source.(*Recording); past.InGap {
		past.Gap = p.gapAround(at)
	} else if err := p.moveTo(p.shown.count(at)); err != nil {
		p.shown = nil
		return err
	}
	status := p.store.Status()
	status.Context, status.Namespaces, status.Past, status.Mirror = p.Context, p.Namespaces, past, ""
	if p.shown != nil && !p.shown.covers(p.Namespaces) {
		status.Namespaces = lo.Filter(p.shown.namespaces, func(namespace string, _ int) bool { return p.inScope(namespace) })
	}
	status.Sources = lo.Filter(status.Sources, func(source state.Source, _ int) bool { return p.inScope(source.Namespace) })
	p.at = at
	p.store.SetStatus(status)
	p.store.Timeline.Replace("past", lo.Filter(p.Events(), func(e state.Event, _ int) bool { return !e.Time.After(at) })...)
	return nil
}

func (p *Player) inScope(namespace string) bool {
	return len(p.Namespaces) == 0 || namespace == "" || slices.Contains(p.Namespaces, namespace)
}

// load prefers a segment that has every namespace which was asked for.
func (p *Player) load(at time.Time) error {
	holding := slices.DeleteFunc(p.entries(), func(e entry) bool { return !e.Holds(at) })
	best, found := lo.Find(holding, func(e entry) bool { return e.covers(p.Namespaces) })
	if !found {
		best, found = lo.First(holding)
	}
	if found && p.shown != nil && best.name == p.name && p.shown.Holds(at) {
		return nil
	}
	var shown *segment
	if found {
		var err error
		if shown, err = best.load(); err != nil {
			return err
		}
	}
	p.store, p.shown, p.name, p.count = state.NewStore(state.Status{}), lo.Ternary(found && shown.Holds(at), shown, nil), best.name, 0
	return nil
}

func (p *Player) moveTo(count int) error {
	for _, c := range p.shown.between(p.count, count) {
		if name, namespace, _ := c.fields(); p.inScope(namespace) {
			if err := tables[name].apply(p.store, c); err != nil {
				return err
			}
		}
	}
	p.count = count
	return nil
}

func (p *Player) gapAround(at time.Time) (gap state.Span) {
	for _, e := range p.entries() {
		if e.Until.Before(at) {
			gap.From = lo.Latest(gap.From, e.Until)
		} else if e.From.After(at) && gap.Until.IsZero() {
			gap.Until = e.From
		}
	}
	return gap
}

// Step goes to the change before or after this moment, and stops at each gap. It is false at an end of the record.
func (p *Player) Step(forward bool) (moved bool, _ error) {
	to := p.neighbour(forward)
	if to.IsZero() {
		return false, nil
	}
	return true, p.Seek(to)
}

func (p *Player) neighbour(forward bool) time.Time {
	if p.shown == nil {
		gap := p.gapAround(p.at)
		return lo.Ternary(forward, gap.Until, gap.From)
	}
	moments := p.shown.moments
	// The rows on show are those of the last moment that has come.
	next, _ := slices.BinarySearch(moments, p.at.UnixNano()+1)
	if to := next + lo.Ternary(forward, 0, -2); to >= 0 && to < len(moments) {
		return time.Unix(0, moments[to])
	}
	beyond := lo.Ternary(forward, p.shown.Until.Add(1), p.shown.From.Add(-1))
	more := slices.ContainsFunc(p.entries(), func(e entry) bool {
		return lo.Ternary(forward, e.Until.After(beyond) && e.name != p.name, e.From.Before(beyond))
	})
	return lo.Ternary(more, beyond, time.Time{})
}
