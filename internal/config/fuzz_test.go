package config

import (
	"testing"

	"github.com/ballast-ops/ballast/internal/yamlfile"
)

func FuzzFile(f *testing.F) {
	f.Add("version: 1\nreadonly: yes\nmanage: [roles, chaos]\nview: redis\ncontexts: {prod: {theme: light, manage: ''}}")
	f.Add("keys: {quit: [x, y]}\nrole-labels: [{label: a/b, primary: [writer]}]\nstate-dir: ~/x\nredis-dial: direct")
	f.Fuzz(func(t *testing.T, text string) {
		documents, _ := yamlfile.Documents([]byte(text))
		file := &File{contexts: map[string][]setting{}, keys: map[string][]string{}}
		if len(documents) == 0 || yamlfile.Each(documents[0], file.read) != nil {
			return
		}
		// Resolve takes each setting on trust.
		settings := file.settings
		for _, more := range file.contexts {
			settings = append(settings, more...)
		}
		for _, s := range settings {
			if err := new(Options).Flags().Set(s.name, s.value); err != nil {
				t.Fatalf("%s: %q was accepted, and cannot be set: %v", s.name, s.value, err)
			}
		}
	})
}
