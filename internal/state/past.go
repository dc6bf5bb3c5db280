package state

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/samber/lo"
)

// Span is a stretch of time. An end that is zero is not known.
type Span struct {
	From  time.Time `json:"from,omitzero"`
	Until time.Time `json:"until,omitzero"`
}

// Holds reports whether a moment is in the span, its ends included.
func (s Span) Holds(at time.Time) bool { return !at.Before(s.From) && !at.After(s.Until) }

// Overlaps reports whether two spans share a moment.
func (s Span) Overlaps(other Span) bool {
	return !s.From.After(other.Until) && !other.From.After(s.Until)
}

// Without gives the parts of a span that none of the others holds, in order.
func (s Span) Without(others []Span) (rest []Span) {
	for _, other := range slices.SortedFunc(slices.Values(others), func(a, b Span) int { return a.From.Compare(b.From) }) {
		if !other.Overlaps(s) {
			continue
		} else if other.From.After(s.From) {
			rest = append(rest, Span{s.From, other.From})
		}
		s.From = lo.Latest(s.From, other.Until)
	}
	if s.Until.After(s.From) {
		rest = append(rest, s)
	}
	return rest
}

// Past marks rows that are not those of now.
type Past struct {
	// At is zero for the present.
	At time.Time
	// InGap is true where nothing was watching. Gap then has the nearest moments that were seen.
	InGap bool
	Gap   Span
	// Recording is true where the rows come from a file, and there is no present to return to.
	Recording bool
}

// Unobserved words a gap.
func (p Past) Unobserved(in *time.Location) string {
	text := "nothing was watching"
	for i, end := range []time.Time{p.Gap.From, p.Gap.Until} {
		if !end.IsZero() {
			text += []string{" from ", " until "}[i] + end.In(in).Format("Jan 2 15:04:05")
		}
	}
	return text
}

// Observing reports whether the rows follow the cluster, so that their changes are happening now.
func (s Status) Observing() bool {
	return s.Link.State == Online && !slices.ContainsFunc(s.Sources, func(source Source) bool {
		return (source.State == Stale || source.State == Syncing) && slices.Contains([]string{"pods", "statefulsets", SourceRedis}, source.Resource)
	})
}

// Watches reports whether the pods of a namespace are being read.
func (s Status) Watches(namespace string) bool {
	return s.Observing() && slices.ContainsFunc(s.Sources, func(source Source) bool {
		return source.Resource == "pods" && source.State == Live && (source.Namespace == "" || source.Namespace == namespace)
	})
}

// ParseTime reads a duration before now, the last time that now's clock showed a time of day, or a date and time.
func ParseTime(text string, now time.Time) (time.Time, error) {
	text = strings.TrimSpace(text)
	if ago, err := time.ParseDuration(text); err == nil && ago >= 0 {
		return now.Add(-ago), nil
	} else if days, err := strconv.ParseUint(strings.TrimSuffix(text, "d"), 10, 12); err == nil && strings.HasSuffix(text, "d") {
		return now.AddDate(0, 0, -int(days)), nil
	}
	for _, layout := range []string{"15:04", time.TimeOnly} {
		if clock, err := time.Parse(layout, text); err == nil {
			at := time.Date(now.Year(), now.Month(), now.Day(), clock.Hour(), clock.Minute(), clock.Second(), 0, now.Location())
			return at.AddDate(0, 0, lo.Ternary(at.After(now), -1, 0)), nil
		}
	}
	for _, layout := range []string{time.RFC3339, time.DateTime, "2006-01-02 15:04", "2006-01-02T15:04:05", "2006-01-02T15:04", time.DateOnly} {
		if at, err := time.ParseInLocation(layout, text, now.Location()); err == nil && at.After(now) {
			return at, fmt.Errorf("%s is in the future; check the date and the time zone", text)
		} else if err == nil {
			return at, nil
		}
	}
	return time.Time{}, fmt.Errorf("%q is not a time: write one such as 20m, 2d, 03:12 or 2027-01-31T03:12:00Z", text)
}
