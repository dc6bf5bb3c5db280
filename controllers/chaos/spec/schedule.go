package spec

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/robfig/cron/v3"
	"go.yaml.in/yaml/v3"

	"github.com/ballast-ops/ballast/internal/yamlfile"
)

// Schedule is the spec of a Schedule.
type Schedule struct {
	Schedule                string `json:"schedule"`
	Type                    string `json:"type"`
	ConcurrencyPolicy       string `json:"concurrencyPolicy,omitempty"`
	HistoryLimit            *int   `json:"historyLimit,omitempty"`
	StartingDeadlineSeconds *int64 `json:"startingDeadlineSeconds,omitempty"`
	Experiment
}

// DecodeSchedule reads, defaults and validates a Schedule's spec.
func DecodeSchedule(namespace string, node *yaml.Node) (*Schedule, error) {
	if node == nil {
		return nil, errors.New("it has no spec")
	}
	if kind := yamlfile.Text(node, "type"); kind == "" {
		return nil, errors.New("spec.type: it is required; write PodChaos, NetworkChaos or StressChaos")
	} else if !CarriesOut(kind) {
		return nil, fmt.Errorf("spec.type: ballast schedules PodChaos, NetworkChaos and StressChaos; %q needs Chaos Mesh running", kind)
	}
	s := &Schedule{}
	err := yamlfile.Decode(node, s)
	if err == nil {
		err = s.check(namespace)
	}
	return s, under("spec", err)
}

func (s *Schedule) check(namespace string) error {
	if s.ConcurrencyPolicy == "" {
		s.ConcurrencyPolicy = "Forbid"
	}
	field := strings.ToLower(s.Type[:1]) + s.Type[1:]
	ticks, err := ParseCron(s.Schedule)
	switch {
	case err != nil:
		return invalid("schedule", "%q is not a cron line such as \"*/5 * * * *\" or \"@every 1h\": %v", s.Schedule, err)
	case ticks.Next(time.Now()).IsZero():
		return invalid("schedule", "%q never comes round", s.Schedule)
	case s.HistoryLimit != nil && *s.HistoryLimit < 1:
		return invalid("historyLimit", "it must be at least 1")
	case s.StartingDeadlineSeconds != nil && *s.StartingDeadlineSeconds < 1:
		return invalid("startingDeadlineSeconds", "it must be at least 1")
	case s.Kind() != s.Type || s.Pod != nil && s.Network != nil || s.Kind() != KindStress && s.Stress != nil:
		return invalid(field, "type %s needs this block, and no other kind's", s.Type)
	}
	if err := oneOf("concurrencyPolicy", s.ConcurrencyPolicy, "Forbid", "Allow"); err != nil {
		return err
	}
	return under(field, s.Experiment.check(namespace))
}

// ParseCron reads five fields, six with leading seconds, or a descriptor. Times are in UTC unless
// the line names a zone, so that they do not depend on which machine reconciles.
func ParseCron(line string) (cron.Schedule, error) {
	zoned := strings.HasPrefix(line, "TZ=") || strings.HasPrefix(line, "CRON_TZ=")
	if zoned && !strings.Contains(line, " ") {
		return nil, errors.New("it has only a time zone")
	} else if !zoned {
		line = "CRON_TZ=UTC " + line
	}
	ticks, err := cron.NewParser(cron.SecondOptional | cron.Minute | cron.Hour | cron.Dom | cron.Month | cron.Dow | cron.Descriptor).Parse(line)
	// The library takes a lone comma for a field, and then searches five years for a tick, second by second.
	if s, ok := ticks.(*cron.SpecSchedule); ok && min(s.Second, s.Minute, s.Hour, s.Dom, s.Month, s.Dow) == 0 {
		return nil, errors.New("one of its fields is only a comma")
	}
	return ticks, err
}

// LatestTick gives the last tick in (since, now], however many were missed, and the next one.
func LatestTick(ticks cron.Schedule, since, now time.Time) (due, next time.Time) {
	if every, fixed := ticks.(cron.ConstantDelaySchedule); fixed {
		since = since.Truncate(time.Second)
		if missed := now.Sub(since) / every.Delay; missed > 0 {
			due = since.Add(missed * every.Delay)
			return due, due.Add(every.Delay)
		}
		return due, since.Add(every.Delay)
	}
	// Look back ever further, so that a long gap is not walked tick by tick.
	for window := time.Second; due.IsZero(); window *= 2 {
		from := now.Add(-window)
		reachedStart := !from.After(since)
		if reachedStart {
			from = since
		}
		for tick := ticks.Next(from); !tick.IsZero() && !tick.After(now); tick = ticks.Next(tick) {
			due = tick
		}
		if reachedStart {
			break
		}
	}
	return due, ticks.Next(now)
}
