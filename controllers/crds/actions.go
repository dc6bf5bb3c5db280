package crds

import (
	"github.com/samber/lo"

	"github.com/ballast-ops/ballast/controllers/action"
	"github.com/ballast-ops/ballast/internal/state"
)

// InstallRequest creates or updates the CRDs that ballast reconciles; with Remove it deletes them.
type InstallRequest struct{ Remove bool }

// Command implements state.Request.
func (r InstallRequest) Command() state.Command {
	return state.Ballast(lo.Ternary(r.Remove, "uninstall", "install"))
}

// InstallAction creates the CRDs.
var InstallAction = action.Action{Name: "install", Subcommand: &action.Subcommand{
	Short:   "Install the CRDs for experiments and Redis resources; never replaces another's",
	Example: "  ballast install --yes",
	Flags:   action.NoFlags(func(*action.Invocation) (state.Request, error) { return InstallRequest{}, nil }),
}}

// UninstallAction deletes them.
var UninstallAction = action.Action{Name: "uninstall", Subcommand: &action.Subcommand{
	Short:   "Delete the CRDs that install made, unless they are in use",
	Example: "  ballast uninstall --dry-run",
	Flags:   action.NoFlags(func(*action.Invocation) (state.Request, error) { return InstallRequest{Remove: true}, nil }),
}}
