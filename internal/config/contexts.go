package config

import (
	"fmt"
	"maps"
	"slices"

	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/internal/yamlfile"
)

// typoEdits is how far a misspelt name is from the right one; two letters swapped count as two.
const typoEdits = 2

// UnknownContexts reports the sections that name none of the kubeconfig's contexts. readOnly is
// true if one that sets readonly looks like a misspelling of current, which has no section.
func (f *File) UnknownContexts(current string, contexts []string) (warning string, readOnly bool) {
	var unknown, guarded []string
	for _, name := range slices.Sorted(maps.Keys(f.contexts)) {
		if !slices.Contains(contexts, name) {
			unknown = append(unknown, state.Shorten(name, 80))
			if slices.Contains(f.contexts[name], setting{"readonly", "true"}) && len(name) < 2*len(current)+typoEdits {
				guarded = append(guarded, name)
			}
		}
	}
	if len(unknown) == 0 || len(contexts) == 0 {
		return "", false
	}
	_, hasSection := f.contexts[current]
	if meant := yamlfile.Nearest(current, guarded, typoEdits); meant != "" && !hasSection {
		return fmt.Sprintf("the config file sets readonly for the context %q, which does not exist, so %q is read-only: correct the name, or give %[2]q a section of its own", meant, current), true
	}
	return fmt.Sprintf("the config file has a section for a context that is not in the kubeconfig: %s; correct or remove it", state.JoinMax(unknown, 3)), false
}

// DropContexts forgets the sections for contexts, where the user's kubeconfig is not in use.
func (f *File) DropContexts() { clear(f.contexts) }
