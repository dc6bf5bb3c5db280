package main

import (
	"go/parser"
	"go/token"
	"io/fs"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

const module = "github.com/ballast-ops/ballast/"

// layers run from the top down. A package may import its own folder and any lower layer, but no
// other folder of its own layer. The longest match decides.
var layers = [][]string{
	{"."},
	{"cmd"},
	{"ui"},
	{"views"},
	{"keymap", "themes"},
	{"controllers"},
	{
		"controllers/chaos", "controllers/crds", "controllers/findings", "controllers/health", "controllers/maintenance",
		"controllers/history", "controllers/incident", "controllers/redis", "controllers/roles", "controllers/timeline", "controllers/volumes",
	},
	{"controllers/driver"},
	{"controllers/workload", "controllers/mirror"},
	{"controllers/runner", "controllers/action"},
	{"internal"},
}

func within(dir, folder string) bool { return dir == folder || strings.HasPrefix(dir, folder+"/") }

func layerOf(dir string) (layer int, folder string) {
	for i, folders := range layers {
		for _, candidate := range folders {
			// A new folder of controllers must be given its layer.
			if within(dir, candidate) && len(candidate) > len(folder) && (candidate != "controllers" || dir == candidate) {
				layer, folder = i, candidate
			}
		}
	}
	return layer, folder
}

// violation says why a package must not have an import, or is empty.
func violation(dir, imported string) string {
	from, fromFolder := layerOf(dir)
	engine, _ := layerOf("controllers")
	target, own := strings.CutPrefix(imported, module)
	to, toFolder := layerOf(target)
	isTerminal := func(prefix string) bool { return strings.HasPrefix(imported, prefix) }
	switch {
	case fromFolder == "":
		return "it is in no layer"
	// earlyterm exists to run before the terminal libraries do.
	case from >= engine && dir != "internal/earlyterm" && slices.ContainsFunc([]string{"github.com/charmbracelet/", "github.com/muesli/"}, isTerminal):
		return "it is a terminal library"
	case !own || fromFolder == toFolder:
		return ""
	case toFolder == "" || to < from:
		return "it runs upward"
	case to == from:
		return "it runs from one system to another"
	}
	return ""
}

func TestImportsRunDownward(t *testing.T) {
	checked := 0
	err := filepath.WalkDir(".", func(file string, _ fs.DirEntry, err error) error {
		if within(file, "test") || within(file, "hack") || !strings.HasSuffix(file, ".go") || strings.HasSuffix(file, "_test.go") {
			return err
		}
		parsed, err := parser.ParseFile(token.NewFileSet(), file, nil, parser.ImportsOnly)
		if err != nil {
			return err
		}
		for _, spec := range parsed.Imports {
			checked++
			if why := violation(path.Dir(file), strings.Trim(spec.Path.Value, `"`)); why != "" {
				t.Errorf("%s must not import %s: %s", file, spec.Path.Value, why)
			}
		}
		return nil
	})
	if err != nil || checked == 0 {
		t.Fatalf("%d imports checked: %v", checked, err)
	}
}

func TestWrongImportsAreCaught(t *testing.T) {
	for _, wrong := range [][2]string{
		{"internal/kube", module + "controllers/runner"},
		{"controllers/chaos/spec", module + "controllers"},
		{"controllers/redis/operator", module + "controllers/volumes"},
		{"controllers/workload", module + "controllers/driver/redis"},
		{"controllers/roles", "github.com/charmbracelet/lipgloss"},
		{"controllers/unlisted", "fmt"},
		{"cmd", module + "test/harness"},
	} {
		if violation(wrong[0], wrong[1]) == "" {
			t.Errorf("%s may import %s", wrong[0], wrong[1])
		}
	}
}
