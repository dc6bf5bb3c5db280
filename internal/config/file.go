package config

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/pflag"
	"go.yaml.in/yaml/v3"

	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/internal/yamlfile"
)

const fileVersion = "1"

// File is the config file, checked.
type File struct {
	settings   []setting
	contexts   map[string][]setting
	keys       map[string][]string
	roleLabels []state.RoleLabel
}

type setting struct{ name, value string }

// Load reads the file at path, at $BALLAST_CONFIG, or in Dir. Only the last may be absent.
func Load(path string) (*File, error) {
	path = cmp.Or(path, os.Getenv("BALLAST_CONFIG"))
	named := path != ""
	if !named {
		path = filepath.Join(Dir(), "config.yaml")
	}
	file := &File{contexts: map[string][]setting{}, keys: map[string][]string{}}
	root, err := yamlfile.ReadOne(path)
	if errors.Is(err, fs.ErrNotExist) && !named {
		return file, nil
	}
	if err == nil {
		err = yamlfile.Each(root, file.read)
	}
	if err != nil {
		return nil, state.Refuse("config file %s: %w", path, err)
	}
	return file, nil
}

func (f *File) read(key string, value *yaml.Node) error {
	switch key {
	case "version":
		if value.Value != fileVersion {
			return fmt.Errorf("this ballast reads version %s, not %q; upgrade it", fileVersion, value.Value)
		}
		return nil
	case "contexts":
		return yamlfile.Each(value, func(context string, section *yaml.Node) error {
			f.contexts[context] = nil // an empty section counts
			return yamlfile.Each(section, func(key string, value *yaml.Node) (err error) {
				f.contexts[context], err = addSetting(f.contexts[context], key, value)
				return err
			})
		})
	case "keys":
		return yamlfile.Each(value, func(action string, keys *yaml.Node) (err error) {
			f.keys[action], err = yamlfile.Words(keys)
			return err
		})
	case "role-labels":
		return f.readRoleLabels(value)
	}
	var err error
	f.settings, err = addSetting(f.settings, key, value, "version", "contexts", "keys", "role-labels")
	return err
}

func (f *File) readRoleLabels(list *yaml.Node) error {
	if err := yamlfile.Decode(list, &f.roleLabels); err != nil {
		return err
	}
	for _, label := range f.roleLabels {
		if label.Label == "" || len(label.Primary) == 0 {
			return errors.New("each entry needs a label and its primary values, as in {label: db/role, primary: [writer]}")
		}
	}
	return nil
}

func addSetting(settings []setting, key string, value *yaml.Node, otherKeys ...string) ([]setting, error) {
	flags := new(Options).Flags()
	flag := flags.Lookup(key)
	if flag == nil {
		flags.VisitAll(func(flag *pflag.Flag) { otherKeys = append(otherKeys, flag.Name) })
		return nil, yamlfile.Unknown(key, otherKeys)
	}
	words, err := yamlfile.Words(value)
	if key == "readonly" && value.Tag == "!!null" {
		return nil, errors.New("it has no value; write true or false")
	}
	if err != nil || value.Tag == "!!null" {
		return settings, err
	}
	if err := set(flag, strings.Join(words, ",")); err != nil {
		return nil, err
	}
	return append(settings, setting{key, flag.Value.String()}), nil
}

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
