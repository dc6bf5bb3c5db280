package state

import (
	"slices"
	"time"

	"github.com/samber/lo"
)

// The systems, as --manage names them.
const (
	SystemRoles   = "roles"
	SystemChaos   = "chaos"
	SystemVolumes = "volumes"
	SystemRedis   = "redis"
)

// Systems lists the systems in the order in which they are shown.
func Systems() []string { return []string{SystemRoles, SystemChaos, SystemVolumes, SystemRedis} }

// SourceState says how far the rows of one resource can be trusted.
type SourceState string

// The states of a source.
const (
	Syncing      SourceState = "syncing"
	Live         SourceState = "live"
	Stale        SourceState = "stale"
	Forbidden    SourceState = "forbidden"
	NotInstalled SourceState = "not installed"
	// NoNamespace keeps a misspelt namespace from looking healthy.
	NoNamespace SourceState = "no such namespace"
)

// SourceRedis is the resource name of what the Redis servers themselves say.
const SourceRedis = "Redis servers"

// Source is one resource in one namespace; an empty namespace means all.
type Source struct {
	Resource  string      `json:"resource"`
	Namespace string      `json:"namespace,omitempty"`
	State     SourceState `json:"state"`
	Detail    string      `json:"detail,omitempty"`
	// AsOf is when a stale source was last known to be current; zero if it never was.
	AsOf time.Time `json:"asOf,omitzero"`
	// Catching is true for a stale source from the mirror whose first list is on its way.
	Catching bool `json:"-"`
	// Only names the namespaces that the mirror holds, where all were asked for.
	Only string `json:"only,omitempty"`
}

// NeverSynced reports whether nothing at all is known of a source that cannot be read now.
func (s Source) NeverSynced() bool { return s.State == Stale && s.AsOf.IsZero() }

// LinkState is the state of the connection to the API server.
type LinkState string

// The states of the link.
const (
	Connecting LinkState = "connecting"
	Online     LinkState = "live"
	Offline    LinkState = "offline"
)

// Link is the state of the connection, since when, and why it is down.
type Link struct {
	State  LinkState
	Since  time.Time
	Reason string
	// Slow is true while a link that still counts as live keeps a request waiting.
	Slow bool
	// Rejected is true where the server answers, but not to these credentials.
	Rejected bool
	// NeedsLogin is true then too, and where the credential plugin fails or hangs.
	NeedsLogin bool
}

// Unreachable reports whether a request would get no answer.
func (l Link) Unreachable() bool { return l.State == Offline && !l.Rejected }

// Mode says who does a system's work.
type Mode struct {
	System string
	// Reconciling is true when this process acts on more than what its own user confirms.
	Reconciling bool
	// Operator names the system's own operator while ballast defers to it.
	Operator string
}

// Status is what the header shows.
type Status struct {
	Context string
	// Namespaces is empty for all.
	Namespaces []string
	ReadOnly   bool
	Link       Link
	Sources    []Source
	Modes      []Mode
	// Mirror says what keeps the mirror from being written, if anything does.
	Mirror string
	// Queued lists the recovers that wait for the link.
	Queued []Ref
	Past   Past
}

// AsOf is when the oldest of the stale sources was last current; zero if there is none.
func (s Status) AsOf() (oldest time.Time) {
	for _, source := range s.Sources {
		if source.State == Stale && !source.AsOf.IsZero() && (oldest.IsZero() || source.AsOf.Before(oldest)) {
			oldest = source.AsOf
		}
	}
	return oldest
}

// Notable is UnsyncedSources less those that only repeat that the link is down.
func (s Status) Notable(resources ...string) []Source {
	return slices.DeleteFunc(s.UnsyncedSources(resources...), func(source Source) bool {
		return s.Link.State == Offline && source.State == Stale && !source.NeverSynced() && source.Only == ""
	})
}

// UnsyncedSources lists the sources of those resources, or of any if none is named, that are not live.
// A resource that is not installed is not listed: it has no objects.
func (s Status) UnsyncedSources(resources ...string) []Source {
	return lo.Filter(s.Sources, func(source Source, _ int) bool {
		named := len(resources) == 0 || slices.Contains(resources, source.Resource)
		return named && source.State != Live && source.State != NotInstalled
	})
}

// Installed reports whether a resource is served, as far as is known.
func (s Status) Installed(resource string) bool {
	return !slices.ContainsFunc(s.Sources, func(source Source) bool { return source.Resource == resource && source.State == NotInstalled })
}

func (s Source) String() string {
	text := s.Resource
	if s.Namespace != "" {
		text += " in " + s.Namespace
	}
	if s.NeverSynced() {
		text += ": never synced"
	} else {
		text += ": " + string(s.State)
	}
	if s.Detail != "" {
		text += " (" + s.Detail + ")"
	}
	if s.Only != "" {
		text += "; only " + s.Only + " ever synced"
	}
	return text
}

// Unchecked lists what could not be read or sent, as findings.
func (s Status) Unchecked() []Finding {
	var findings []Finding
	const wait = "wait for the link, then check again"
	if s.Past.InGap {
		findings = append(findings, Finding{Severity: Unchecked, Check: "gap", Object: "history", Evidence: s.Past.Unobserved(time.Local), Fix: "the timeline has what a --no-ui saw"})
	}
	if s.Link.State == Offline {
		evidence := s.Link.Reason
		if asOf := s.AsOf(); !asOf.IsZero() {
			evidence = "nothing since " + Timestamp(asOf) + " is known: " + evidence
		}
		findings = append(findings, Finding{Severity: Unchecked, Check: "offline", Object: "link", Evidence: evidence, Fix: wait})
	}
	for _, ref := range s.Queued {
		findings = append(findings, Finding{
			Severity: Warning, Check: "queued-recover", Namespace: ref.Namespace, Object: Sanitize(ref.String()),
			Evidence: "a recover is queued and has not been sent", Fix: "run ballast, without --readonly, once the link is back",
		})
	}
	sources := s.Notable()
	// Of a cluster that was never reached, the pods stand for every resource.
	if s.Link.State == Offline && slices.ContainsFunc(s.UnsyncedSources("pods"), Source.NeverSynced) {
		sources = s.Notable("pods")
	}
	for _, source := range sources {
		fix := wait
		switch source.State {
		case Forbidden:
			fix = "ask for that permission, or name the namespaces that you may read with -n"
		case NoNamespace:
			fix = Kubectl("get namespaces").Line()
		}
		findings = append(findings, Finding{
			Severity: Unchecked, Check: "unread", Namespace: source.Namespace, Object: source.Resource, Evidence: source.String(), Fix: fix,
			Runnable: source.State == NoNamespace,
		})
	}
	return findings
}
