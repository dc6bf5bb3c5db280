package state

import "time"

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

// Source is one resource in one namespace; an empty namespace means all.
type Source struct {
	Resource  string      `json:"resource"`
	Namespace string      `json:"namespace,omitempty"`
	State     SourceState `json:"state"`
	Detail    string      `json:"detail,omitempty"`
	// AsOf is when a stale source was last known to be current; zero if it never was.
	AsOf time.Time `json:"asOf,omitzero"`
}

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
}

// Mode says who does a system's work.
type Mode struct {
	System string
	// Reconciling is true when this process acts on more than what its own user confirms.
	Reconciling bool
	// Operator names the system's own operator while ballast stands back for it.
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
}

// Doubts lists the sources of those resources, or of any if none is named, that are not live.
// A resource that is not installed leaves no doubt: it has no objects.
func (s Status) Doubts(resources ...string) []Source {
	var doubts []Source
	for _, source := range s.Sources {
		named := len(resources) == 0
		for _, resource := range resources {
			named = named || resource == source.Resource
		}
		if named && source.State != Live && source.State != NotInstalled {
			doubts = append(doubts, source)
		}
	}
	return doubts
}

// Installed reports whether a resource is served, as far as is known.
func (s Status) Installed(resource string) bool {
	for _, source := range s.Sources {
		if source.Resource == resource && source.State == NotInstalled {
			return false
		}
	}
	return true
}

func (s Source) String() string {
	text := s.Resource
	if s.Namespace != "" {
		text += " in " + s.Namespace
	}
	text += ": " + string(s.State)
	if s.Detail != "" {
		text += " (" + s.Detail + ")"
	}
	return text
}

// Unchecked lists what could not be read, as findings.
func (s Status) Unchecked() []Finding {
	var findings []Finding
	for _, source := range s.Doubts() {
		fix := "wait for the link, then check again"
		switch source.State {
		case Forbidden:
			fix = "ask for that right, or name the namespaces that you may read with -n"
		case NoNamespace:
			fix = "kubectl get namespaces"
		}
		findings = append(findings, Finding{
			Severity: Unchecked, Check: "unread", Namespace: source.Namespace, Object: source.Resource, Evidence: source.String(), Fix: fix,
		})
	}
	return findings
}
