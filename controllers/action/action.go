// Package action has the types in which a system declares what a user can ask of it. The
// subcommand, its help and completion, the key and its form all follow from one Action.
package action

import (
	"github.com/spf13/pflag"

	"github.com/ballast-ops/ballast/internal/state"
)

// Action is one thing that a user can ask for, with a subcommand, a key or both.
type Action struct {
	// Name is the subcommand, and the name under which the config file rebinds the key.
	Name       string
	Subcommand *Subcommand
	Key        *Key
	// QueuesOffline is for an action that may be asked for while the link is down.
	QueuesOffline bool
}

// Subcommand is an action on the command line. Each also gets --dry-run, --yes and --timeout.
type Subcommand struct {
	// Usage is what follows the name in the first line of help.
	Usage, Short, Long, Example string
	// Kinds are the kinds of target that its one argument names. With none it takes no argument.
	Kinds []string
	// With SeveralTargets it takes any number.
	TargetOptional, SeveralTargets bool
	// Flags declares the flags, and returns what turns their values into a request.
	Flags    func(*pflag.FlagSet) Parser
	Required []string
	// NeedsNoCluster reports whether a target is reached without Kubernetes. It may be nil.
	NeedsNoCluster func(arg, stateDir string) bool
	// Reports adds --output, for an action whose outcome has a report.
	Reports bool
}

// Parser makes a request once the flags are parsed. Its error is a refusal.
type Parser func(*Invocation) (state.Request, error)

// Invocation is one run of a subcommand.
type Invocation struct {
	// Args has the target, if one was given, and Kinds is the subcommand's.
	Args, Kinds []string
	// NoCluster is what NeedsNoCluster said.
	NoCluster bool
	// Namespaces is empty for all. NamespaceGiven is true when -n chose them.
	Namespaces     []string
	NamespaceGiven bool
	// Home is the context's own namespace.
	Home string
	// AlsoReads are other namespaces that the plan must see.
	AlsoReads []string
	// Settings and Namespaces are those of the engine that is to plan. A parser may change them.
	Settings *state.Settings
}

// Namespace is the one namespace that a target's name is looked up in.
func (in *Invocation) Namespace() (string, error) { return state.OnlyNamespace(in.Namespaces) }

// Target reads the argument as an object in that namespace.
func (in *Invocation) Target() (state.Ref, error) {
	namespace, err := in.Namespace()
	if err != nil {
		return state.Ref{}, err
	}
	return state.ParseRef(in.Args[0], namespace, in.Kinds...)
}

// NoFlags is Subcommand.Flags for a subcommand that has none of its own.
func NoFlags(parse Parser) func(*pflag.FlagSet) Parser {
	return func(*pflag.FlagSet) Parser { return parse }
}

// Key is an action in the console.
type Key struct {
	Default, Help string
	// Verb completes "Cannot ...", where the action's name does not.
	Verb string
	// Rank orders the line of keys, lowest first, and zero leaves the key out. In View, the key
	// comes ahead of all with a positive rank.
	Rank int
	View state.View
	// Form is for the selected row. Its error says why the key cannot act there. It runs for every
	// frame, so it only looks at the snapshot.
	Form func(*state.Snapshot) (*Form, error)
	// Detachable work is undone when the console quits, unless the user chooses to leave it in force.
	Detachable bool
}

// Alternative is a request whose plan offers a second answer in the console.
type Alternative interface {
	// Instead gives the answer's label and what it plans, or nil for no second answer.
	Instead() (label string, request state.Request)
}
