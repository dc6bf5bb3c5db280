package cmd

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ballast-ops/ballast/controllers"
	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/internal/yamlfile"
)

func (a *app) applyCommand() *cobra.Command {
	var paths []string
	var detach, acceptLoss bool
	command := &cobra.Command{
		Use:   "apply -f FILE|DIR|-",
		Short: "Apply chaos experiments, Schedules and Redis resources",
		Long: `Checks every document, shows the pods that would be hit, and asks. One bad document means
that none is applied. It stays in the foreground while a fault lasts, and Ctrl-C recovers.`,
		Example: "  ballast apply -f pod-failure.yaml --dry-run\n  ballast apply -f experiments/ --yes --detach",
		Args:    cobra.NoArgs,
	}
	command.Flags().StringArrayVarP(&paths, "filename", "f", nil, "a YAML or JSON file, a folder of them, or - for standard input")
	command.Flags().BoolVar(&detach, "detach", false, "return once the faults are in place, and leave them running")
	command.Flags().BoolVar(&acceptLoss, "accept-loss", false, "allow a fault that restarts a Redis master with no persistence, which can lose its keys")
	_ = command.MarkFlagRequired("filename")
	return a.writeCommand(command, func(p clusterConfig, _ []string) (state.Request, error) {
		namespace, err := p.namespace()
		if err != nil {
			return nil, err
		}
		request := state.ApplyRequest{Namespace: namespace, NamespaceGiven: a.flags.Changed("namespace"), Detach: detach, AcceptLoss: acceptLoss}
		for _, path := range paths {
			manifests, err := readManifests(path)
			if err != nil {
				return nil, err
			}
			request.Manifests = append(request.Manifests, manifests...)
		}
		return request, nil
	})
}

// scopeToManifests moves a place to the namespaces that manifests name, since an engine works only where it watches.
func (a *app) scopeToManifests(request state.ApplyRequest, p clusterConfig) clusterConfig {
	homes, aimedAt := controllers.NamespacesOf(request)
	if len(homes) == 0 {
		return p
	}
	p.scope.Namespaces = homes
	p.hints = a.hintsFor(p.target, p.scope)
	a.hints = p.hints
	// The plan needs the roles of the pods that it hits, but --manage must not reach further than was asked.
	if len(p.options.Manage) == 0 {
		p.scope.Namespaces = slices.Concat(homes, aimedAt)
	}
	return p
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
