package config

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func load(t *testing.T, text string) (*File, error) {
	path := filepath.Join(t.TempDir(), "config.yaml")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return Load(path)
}

func TestStrongerSourcesWin(t *testing.T) {
	file, err := load(t, "version: 1\ntheme: light\nview: roles\nchaos-image: a\nmanage: [roles, chaos]\ncontexts:\n  prod: {readonly: yes, view: redis, chaos-image: b, manage: []}\n")
	if err != nil {
		t.Fatal(err)
	}
	t.Setenv("BALLAST_CHAOS_IMAGE", "c")
	t.Setenv("BALLAST_THEME", "dark")
	given := new(Options).Flags()
	if err := given.Parse([]string{"--theme", "mono"}); err != nil {
		t.Fatal(err)
	}
	for context, want := range map[string]string{"dev": "mono roles c false [roles chaos]", "prod": "mono redis c true []"} {
		o, err := file.Resolve(context, given)
		if got := fmt.Sprintf("%s %s %s %v %v", o.Theme, o.View, o.ChaosImage, o.ReadOnly, o.Manage); err != nil || got != want {
			t.Errorf("%s: got %q, %v; want %q", context, got, err, want)
		}
	}
	t.Setenv("BALLAST_READONLY", "perhaps")
	if _, err := file.Resolve("dev", given); err == nil || !strings.Contains(err.Error(), "BALLAST_READONLY") {
		t.Errorf("got %v", err)
	}
}

func TestABadFileIsRefusedByLine(t *testing.T) {
	for text, want := range map[string]string{
		"contexts:\n  prod:\n    read-only: true": `line 3: contexts.prod.read-only: unknown name; did you mean "readonly"?`,
		"manage: [role]": `"role" is not one of`, "version: 2": "upgrade", "- a": "key: value", "readonly:": "has no value",
		"role-labels: [{label: a}]": "primary values", "theme: a\n---\nreadonly: true": "second document",
	} {
		if _, err := load(t, text); err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), "config.yaml") {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}

func TestAFileOfTheFirstReleaseIsRead(t *testing.T) {
	file, err := Load("testdata/config-v1.yaml")
	if err != nil {
		t.Fatal(err)
	}
	o, err := file.Resolve("prod-eu", new(Options).Flags())
	const want = "true production registry.example.com/ballast:1 map[apply:[F ctrl+a] drill:[]] acme.example/role <nil>"
	if got := fmt.Sprintf("%v %s %s %v %s %v", o.ReadOnly, o.Theme, o.ChaosImage, o.Keys, o.RoleLabels[0].Label, err); got != want {
		t.Errorf("got %s", got)
	}
}

func TestOnlyALikelyMisspellingMakesAContextReadOnly(t *testing.T) {
	for sections, want := range map[string]string{
		"{lba: {readonly: true}}": "true true", "{lba: {readonly: true}, lab: {}}": "true false", "{lba: {theme: mono}}": "true false",
		"{production: {readonly: true}}": "true false", "{lab2: {readonly: true}}": "false false",
	} {
		file, err := load(t, "contexts: "+sections)
		if err != nil {
			t.Fatal(err)
		}
		if warning, readOnly := file.UnknownContexts("lab", []string{"lab", "lab2"}); fmt.Sprint(warning != "", readOnly) != want {
			t.Errorf("%s: got %q, %v", sections, warning, readOnly)
		}
	}
}
