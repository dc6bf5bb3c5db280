package state

import "time"

// Process is the kind of process, which decides what it reconciles.
type Process int

// The kinds of process.
const (
	// Looking is `get` or `check`: it reconciles nothing.
	Looking Process = iota
	// Subcommand is one that writes: it does its own work.
	Subcommand
	// Console also continues what its user confirmed earlier.
	Console
	// Headless also reconciles what was handed to ballast.
	Headless
)

// ReadsMirror reports whether the process shows what it reads to someone, old as that may be.
func (p Process) ReadsMirror() bool { return p == Looking || p == Console }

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
	// RedisDial is "auto", "direct", "port-forward" or "off".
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
