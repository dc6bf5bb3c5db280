package controllers

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/samber/lo"
	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/ballast-ops/ballast/controllers/action"
	"github.com/ballast-ops/ballast/controllers/chaos"
	"github.com/ballast-ops/ballast/controllers/crds"
	"github.com/ballast-ops/ballast/controllers/redis"
	"github.com/ballast-ops/ballast/controllers/runner"
	"github.com/ballast-ops/ballast/internal/manifest"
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
	flags.BoolVar(&request.AcceptLoss, "accept-loss", false, "allow a fault that can lose writes: on a primary that no replica could replace, or that has no persistence")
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

// namespacesOf gives the namespaces of a request's resources, and the others that its experiments
// aim at. An engine must watch them. Both are empty for manifests that its plan will refuse.
func namespacesOf(request state.ApplyRequest) (homes, targeted []string) {
	documents, _ := manifest.Documents(request)
	homes = homesOf(documents)
	for _, document := range documents {
		for _, namespace := range chaos.TargetNamespaces(document) {
			if !slices.Contains(homes, namespace) && !slices.Contains(targeted, namespace) {
				targeted = append(targeted, namespace)
			}
		}
	}
	return homes, targeted
}

func homesOf(documents []manifest.Document) []string {
	return slices.Sorted(slices.Values(lo.UniqMap(documents, func(document manifest.Document, _ int) string { return document.Name.Namespace })))
}

// proposeApply has each system check and plan its own documents, before any is written.
func (e *Engine) proposeApply(ctx context.Context, request state.ApplyRequest) (*runner.Proposal, error) {
	documents, err := manifest.Documents(request)
	if err != nil {
		return nil, err
	}
	var proposals []*runner.Proposal
	var experiments []manifest.Document
	for _, document := range documents {
		switch document.APIVersion {
		case chaos.APIVersion:
			if namespace := document.Name.Namespace; !e.cache.Scope.Covers(namespace) {
				return nil, document.Wrap(fmt.Errorf("it is in namespace %s, which this ballast does not watch: pass -n %[1]s", namespace))
			}
			experiments = append(experiments, document)
		case redis.APIVersion:
			proposal, err := e.systems.redis.ProposeApply(ctx, document)
			if err != nil {
				return nil, document.Wrap(err)
			}
			proposals = append(proposals, proposal)
		default:
			return nil, document.Wrap(fmt.Errorf("ballast applies chaos-mesh.org/v1alpha1 experiments and Schedules, and operators.cloud.tencent.com/v1alpha1 Redis, not %s; use kubectl for it", document.APIVersion))
		}
	}
	// Experiments come last, since apply stays with them while they last.
	if len(experiments) > 0 {
		proposal, err := e.systems.chaos.ProposeApply(ctx, experiments, request)
		if err != nil {
			return nil, err
		}
		proposals = append(proposals, proposal)
	}
	merged := runner.Merge("Apply "+state.Count(len(documents), "resource"), proposals...)
	if merged.Plan.Target == (state.Ref{}) {
		merged.Plan.Target.Namespace = strings.Join(homesOf(documents), ",")
	}
	return merged, nil
}

func (e *Engine) proposeInstall(ctx context.Context, request crds.InstallRequest) (*runner.Proposal, error) {
	if !request.Remove {
		return crds.PlanInstall(ctx, e.client, e.cache)
	}
	return crds.PlanUninstall(ctx, e.client, func(object *unstructured.Unstructured) string {
		switch {
		case object.GetKind() == "Redis":
			return "exists, and its pods would go with it; delete it yourself first if you mean to"
		case chaos.IsActiveSchedule(object):
			return "may start a fault at any moment; pause it with `ballast recover --all -A` first"
		case len(object.GetFinalizers()) > 0:
			return "may have a fault in force; run `ballast recover --all -A` first"
		}
		return ""
	})
}
