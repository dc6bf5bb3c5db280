package cmd

import (
	"github.com/spf13/cobra"

	"github.com/ballast-ops/ballast/internal/state"
)

func (a *app) installCommand() *cobra.Command {
	return a.writeCommand(&cobra.Command{
		Use: "install", Short: "Install the CRDs for experiments and Redis resources; never replaces another's",
		Example: "  ballast install --yes", Args: cobra.NoArgs,
	}, func(clusterConfig, []string) (state.Request, error) { return state.InstallRequest{}, nil })
}

func (a *app) uninstallCommand() *cobra.Command {
	return a.writeCommand(&cobra.Command{
		Use: "uninstall", Short: "Delete the CRDs that install made, unless they are in use",
		Example: "  ballast uninstall --dry-run", Args: cobra.NoArgs,
	}, func(clusterConfig, []string) (state.Request, error) { return state.InstallRequest{Remove: true}, nil })
}
