package programs

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/ballast-ops/ballast/internal/sandbox/child"
)

func condaClient() string {
	for _, name := range []string{"micromamba", "mamba", "conda"} {
		if path := executable(name); path != "" {
			return path
		}
	}
	return ""
}

// condaCreate installs packages from conda-forge into prefix. Every other file
// that the client writes goes under scratch.
func condaCreate(ctx context.Context, client, scratch, prefix string, packages ...string) error {
	args := []string{"create", "--yes", "--quiet", "--prefix", prefix, "--override-channels", "--channel", "conda-forge"}
	cmd := exec.Command(client, append(args, packages...)...)
	cmd.Dir = scratch
	cmd.Env = append(os.Environ(),
		"HOME="+scratch,
		"TMPDIR="+scratch,
		"XDG_CACHE_HOME="+scratch,
		"MAMBA_ROOT_PREFIX="+filepath.Join(scratch, "root"),
		"CONDA_PKGS_DIRS="+filepath.Join(scratch, "packages"),
	)
	// HOME has moved, but the user's proxy and mirror settings should still apply.
	if home, err := os.UserHomeDir(); err == nil && os.Getenv("CONDARC") == "" {
		settings := filepath.Join(home, ".condarc")
		if _, err := os.Stat(settings); err == nil {
			cmd.Env = append(cmd.Env, "CONDARC="+settings)
		}
	}
	process, err := child.Start(cmd, filepath.Join(scratch, "conda.log"))
	if err != nil {
		return err
	}
	if !process.Wait(ctx) {
		process.Kill()
		return ctx.Err()
	}
	if process.ExitCode() != 0 {
		return process.Failure()
	}
	return nil
}
