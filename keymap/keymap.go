// Package keymap binds keys to the console's actions, and holds their help.
package keymap

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	tea "github.com/charmbracelet/bubbletea"
	"github.com/samber/lo"

	"github.com/ballast-ops/ballast/controllers/action"
	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/internal/yamlfile"
)

// Binding is one action with its keys. The action's name is the one used in the config file.
type Binding struct {
	Action string
	Keys   []string
	Help   string
	// Section groups the bindings on the help screen.
	Section string
}

func defaults(actions []action.Action) []Binding {
	var bindings []Binding
	section := ""
	bind := func(name, keys, help string) {
		bindings = append(bindings, Binding{name, strings.Fields(keys), help, section})
	}
	section = "Change (a plan comes first)"
	for _, declared := range actions {
		if key := declared.Key; key != nil {
			bind(declared.Name, key.Default, key.Help)
		}
	}
	bind("manage", "M", "choose the systems to reconcile in full")
	section = "Look"
	bind("detail", "enter", "the row's detail; on the timeline, go to its moment")
	bind("findings", "!", "every finding, with its fix")
	bind("yaml", "y", "the row's object, with secrets left out")
	bind("kubectl", "c", "kubectl lines for the row's logs and shell")
	bind("filter", "/", "filter: words or patterns, ! to invert")
	bind("command", ":", "ns NAME|all, ctx NAME, at TIME, login, a view's name, q")
	section = "Rewind"
	bind("earlier", "[", "the change before")
	bind("later", "]", "the change after")
	bind("now", "=", "back to now")
	section = "Move"
	bind("up", "k up", "previous row")
	bind("down", "j down", "next row")
	bind("page-up", "ctrl+b pgup", "previous page")
	bind("page-down", "ctrl+f pgdown", "next page")
	bind("top", "g home", "first row")
	bind("bottom", "G end", "last row")
	bind("next-view", "tab right", "next view")
	bind("previous-view", "shift+tab left", "previous view")
	for i, view := range state.Views() {
		bind(string(view), fmt.Sprint(i+1), "the "+string(view)+" view")
	}
	section = "Console"
	bind("help", "?", "this help")
	bind("redraw", "ctrl+l", "redraw the screen")
	bind("back", "esc", "close, clear the filter, or back to all contexts")
	bind("quit", "q", "close, clear the filter, or quit (ctrl+c always quits)")
	return bindings
}

// yielding are the actions that config files of format 1 may not know of.
var yielding = []string{"restart", "drain", "earlier", "later", "now"}

// Map is a set of bindings in which no key has two actions.
type Map struct {
	bindings []Binding
	actions  map[string]string
}

// New applies the user's bindings, by action name, over the defaults.
func New(actions []action.Action, rebound map[string][]string) (Map, error) {
	m := Map{bindings: defaults(actions), actions: map[string]string{}}
	names := lo.Map(m.bindings, func(binding Binding, _ int) string { return binding.Action })
	for _, action := range slices.Sorted(maps.Keys(rebound)) {
		at := slices.Index(names, action)
		if at < 0 {
			return Map{}, fmt.Errorf("keys.%s: %w", action, yamlfile.Unknown(action, names))
		}
		m.bindings[at].Keys = rebound[action]
	}
	// A key that the user has bound stays theirs when a later version gives it a default.
	for i, binding := range m.bindings {
		if _, chosen := rebound[binding.Action]; !chosen && slices.Contains(yielding, binding.Action) {
			m.bindings[i].Keys = lo.Without(binding.Keys, lo.Flatten(lo.Values(rebound))...)
		}
	}
	for _, binding := range m.bindings {
		for _, key := range binding.Keys {
			if !isKey(key) {
				return Map{}, fmt.Errorf("keys.%s: %q is not a key that can be bound; write one character, or a name such as ctrl+r, f5 or enter", binding.Action, key)
			}
			if other, taken := m.actions[key]; taken && other != binding.Action {
				return Map{}, fmt.Errorf("keys: %q is bound to both %s and %s; give one of them another key", key, other, binding.Action)
			}
			m.actions[key] = binding.Action
		}
	}
	return m, nil
}

func isKey(key string) bool {
	if r, size := utf8.DecodeRuneInString(key); size == len(key) {
		return size > 0 && unicode.IsPrint(r)
	}
	for kind := tea.KeyF20; kind <= tea.KeyBackspace; kind++ {
		if kind.String() == key {
			return kind != tea.KeyCtrlC && kind != tea.KeyCtrlJ && kind != tea.KeyRunes
		}
	}
	return false
}

// Action names what a key does, or is empty.
func (m Map) Action(key string) string { return m.actions[key] }

// Key gives an action's first key, or is empty.
func (m Map) Key(action string) string {
	for _, binding := range m.bindings {
		if binding.Action == action && len(binding.Keys) > 0 {
			return binding.Keys[0]
		}
	}
	return ""
}

// Bindings lists all bindings in the order of the help screen.
func (m Map) Bindings() []Binding { return slices.Clone(m.bindings) }
