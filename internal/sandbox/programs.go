package sandbox

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"runtime"

	"github.com/ballast-ops/ballast/internal/sandbox/programs"
)

func findPrograms(ctx context.Context, progress func(line string)) (programs.Set, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return programs.Set{}, fmt.Errorf("find a folder for the sandbox's programs: %w; set XDG_CACHE_HOME", err)
	}
	return programs.Finder{Cache: filepath.Join(cache, "ballast"), Releases: programs.MakersReleases(runtime.GOARCH), Progress: progress}.Find(ctx)
}

// RedisProgram returns the server that a sandbox would run, installing it if need be, or "" if there is none.
func RedisProgram(ctx context.Context) (string, error) {
	found, err := findPrograms(ctx, func(string) {})
	return found.Redis, err
}
