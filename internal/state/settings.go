package state

import "time"

// Process says what a process does. The zero value reads live state, and no more.
type Process struct {
	// Writes carries out what its user confirms.
	Writes bool
	// StaysUp runs reconcilers, and ends the faults that its user began elsewhere.
	StaysUp bool
	// Unattended also reconciles the resources that opt in to ballast, and ends any overdue fault.
	Unattended bool
	// ShowsMirror shows a person what was last seen, while nothing newer is known.
	ShowsMirror bool
	// Records puts findings and outages on the timeline, which takes watching for a while.
	Records bool
}

// The processes that ballast runs as.
var (
	ReadProcess     = Process{ShowsMirror: true}
	WatchProcess    = Process{ShowsMirror: true, Records: true}
	CommandProcess  = Process{Writes: true}
	ConsoleProcess  = Process{Writes: true, StaysUp: true, ShowsMirror: true, Records: true}
	HeadlessProcess = Process{Writes: true, StaysUp: true, Unattended: true, Records: true}
)

// Settings are the flags and config keys that reach the engine.
type Settings struct {
	Process  Process
	ReadOnly bool
	// StateDir is the root of the state folder.
	StateDir string
	// MirrorSize caps the mirror, in bytes; zero turns it off. MirrorRetention is how long it keeps
	// what is no longer read.
	MirrorSize      int64
	MirrorRetention time.Duration
	// HistorySize caps the changes that are kept beside the mirror, in bytes.
	HistorySize int64
	// Manage lists the systems to reconcile in full.
	Manage []string
	// Listen is where a headless process serves its health and metrics, if it does.
	Listen string
	// Adopt continues other people's interrupted operations.
	Adopt               bool
	AllowCrossNamespace bool
	ChaosImage          string
	PauseImage          string
	// KubectlImage runs the Job that restores a paused pod. AcceptStuckPause allows a pause with none.
	KubectlImage     string
	AcceptStuckPause bool
	// LinkTimeout is how long the API server may be silent, and DatabaseTimeout how long a database may.
	LinkTimeout, DatabaseTimeout time.Duration
	// RedisDial says how the pods of every database are reached: "auto", "direct", "port-forward" or "off".
	RedisDial  string
	RedisLogin RedisLogin
	RoleLabels []RoleLabel
}

// RoleLabel describes a pod label that carries a role.
type RoleLabel struct {
	Label string `json:"label"`
	// Primary lists the values that mean primary.
	Primary []string `json:"primary"`
	// GroupBy is the label that names the pod's workload; without it the pod's owner does.
	GroupBy string `json:"groupBy,omitempty"`
}
