package controllers

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/ballast-ops/ballast/controllers/action"
	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/internal/yamlfile"
)

var applyAction = action.Action{Name: "apply", Subcommand: &action.Subcommand{
	Usage: "-f FILE|DIR|-",
	Short: "Apply chaos experiments, Schedules and Redis resources",
	Long: `Checks every document, shows the pods that would be hit, and asks. One bad document means
that none is applied. The command stays in the foreground while a fault lasts, and Ctrl-C recovers.`,
	Example: "  ballast apply -f pod-failure.yaml --dry-run\n  ballast apply -f experiments/ --yes --detach",
	Flags:   applyFlags, Required: []string{"filename"},
}}

func applyFlags(flags *pflag.FlagSet) action.Parser {
	var request state.ApplyRequest
	paths := flags.StringArrayP("filename", "f", nil, "a YAML or JSON file, a folder of them, or - for standard input")
	flags.BoolVar(&request.Detach, "detach", false, "return once the faults are in place, and leave them running")
	flags.BoolVar(&request.AcceptLoss, "accept-loss", false, "allow a fault that restarts a Redis master with no persistence, which can lose its keys")
	return func(in *action.Invocation) (_ state.Request, err error) {
		request.NamespaceGiven = in.NamespaceGiven
		request.Namespace, err = in.Namespace()
		if err != nil {
			return nil, err
		}
		for _, path := range *paths {
			manifests, err := readManifests(path)
			if err != nil {
				return nil, err
			}
			request.Manifests = append(request.Manifests, manifests...)
		}
		// An engine works only where it watches.
		homes, targeted := namespacesOf(request)
		if len(homes) > 0 {
			in.Namespaces = homes
		}
		// The plan needs the roles of the pods that it hits, but --manage must not reach further than was asked.
		if len(in.Settings.Manage) == 0 {
			in.AlsoReads = targeted
		}
		return request, nil
	}
}

func readManifests(path string) ([]state.Manifest, error) {
	if path == "-" {
		text, err := yamlfile.ReadAll(os.Stdin)
		if err != nil {
			return nil, fmt.Errorf("cannot read standard input: %w", err)
		}
		return []state.Manifest{{Source: "standard input", Text: text}}, nil
	}
	paths := []string{path}
	if entries, err := os.ReadDir(path); err == nil {
		paths = nil
		for _, entry := range entries {
			manifest := slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(entry.Name())))
			if manifest && !entry.IsDir() && !strings.HasPrefix(entry.Name(), ".") {
				paths = append(paths, filepath.Join(path, entry.Name()))
			}
		}
	}
	var manifests []state.Manifest
	for _, path := range paths {
		text, err := yamlfile.Read(path)
		if err != nil {
			return nil, fmt.Errorf("cannot read %s: %w; check what -f names", path, err)
		}
		manifests = append(manifests, state.Manifest{Source: path, Text: text})
	}
	return manifests, nil
}
