package sandbox

import (
	"context"
	"os"
	"path/filepath"
	"runtime"

	"github.com/ballast-ops/ballast/internal/sandbox/internal/programs"
)

// RedisProgram returns the server that a sandbox would run, installing it if need be, or "" if there is none.
func RedisProgram(ctx context.Context) (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	found, err := programs.Finder{Cache: filepath.Join(cache, "ballast"), Releases: programs.MakersReleases(runtime.GOARCH)}.Find(ctx)
	return found.Redis, err
}
