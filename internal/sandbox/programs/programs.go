// Package programs finds the servers that the sandbox runs, and installs the missing ones.
package programs

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"time"

	"github.com/gofrs/flock"
)

const (
	kubernetesVersion = "1.34.3"
	controlPlaneDir   = "kubernetes-" + kubernetesVersion
	redisDir          = "redis"

	// completeMarker is written last: a folder without it is never used.
	completeMarker = ".complete-v1"

	// redisVariable names a server to run instead of the one found.
	redisVariable = "BALLAST_SANDBOX_REDIS"
)

// Set holds the programs' paths. Redis is empty when there is none.
type Set struct {
	Etcd, APIServer, ControllerManager, Redis string
}

func (s Set) hasControlPlane() bool {
	return s.Etcd != "" && s.APIServer != "" && s.ControllerManager != ""
}

// Find uses the user's cache folder and the makers' releases.
func Find(ctx context.Context, progress func(line string)) (Set, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return Set{}, fmt.Errorf("find a folder for the sandbox's programs: %w; set XDG_CACHE_HOME", err)
	}
	return Finder{Cache: filepath.Join(cache, "ballast"), Releases: makersReleases(runtime.GOARCH), Progress: progress}.Find(ctx)
}

// Finder looks for programs in its cache, then on PATH, and installs the rest.
type Finder struct {
	Cache    string
	Releases []Release // Used only when no conda client is on PATH.
	Progress func(line string)
}

// Find returns the programs, after installing whatever is missing.
func (f Finder) Find(ctx context.Context) (Set, error) {
	set, err := f.look()
	conda := condaClient()
	if err != nil || set.hasControlPlane() && (set.Redis != "" || conda == "") {
		return set, err
	}
	unlock, err := f.lock(ctx)
	if err != nil {
		return Set{}, err
	}
	defer unlock()
	if err := f.installMissing(ctx, conda); err != nil {
		return Set{}, err
	}
	if set, err = f.look(); err == nil && !set.hasControlPlane() {
		err = fmt.Errorf("the programs in %s are incomplete or cannot be run: delete that folder and try again", f.Cache)
	}
	return set, err
}

func (f Finder) installMissing(ctx context.Context, conda string) error {
	// Whoever held the lock may have done the work.
	set, err := f.look()
	if err != nil {
		return err
	}
	scratch := filepath.Join(f.Cache, "installing")
	if err := errors.Join(os.RemoveAll(scratch), os.MkdirAll(scratch, 0o700)); err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(scratch) }()

	if !set.hasControlPlane() {
		err := f.install(controlPlaneDir, "Kubernetes "+kubernetesVersion+" and etcd", func(prefix string) error {
			if conda == "" {
				return f.download(ctx, scratch, prefix)
			}
			return condaCreate(ctx, conda, scratch, prefix, "kubernetes-server="+kubernetesVersion, "etcd")
		})
		if err != nil {
			return fmt.Errorf("%w; try again, or put etcd, kube-apiserver and kube-controller-manager on PATH", err)
		}
	}
	if set.Redis == "" && conda != "" {
		err := f.install(redisDir, "Redis", func(prefix string) error {
			return condaCreate(ctx, conda, scratch, prefix, "redis-server")
		})
		if err != nil {
			f.Progress(err.Error()) // The rest of the sandbox works without Redis.
		}
	}
	return ctx.Err()
}

// install fills one folder of the cache in place, since a conda prefix cannot be moved.
func (f Finder) install(dir, what string, fill func(prefix string) error) error {
	prefix := filepath.Join(f.Cache, dir)
	if err := os.RemoveAll(prefix); err != nil {
		return err
	}
	f.Progress(fmt.Sprintf("Installing %s into %s (first run only)", what, prefix))
	err := f.withHeartbeat("Still installing "+what, func() error { return fill(prefix) })
	if err == nil {
		err = os.WriteFile(filepath.Join(prefix, completeMarker), nil, 0o600)
	}
	if err != nil {
		_ = os.RemoveAll(prefix)
		return fmt.Errorf("install %s: %w", what, err)
	}
	f.Progress("Installed " + what)
	return nil
}

// withHeartbeat shows that slow work is alive. Progress stays on the caller's goroutine.
func (f Finder) withHeartbeat(line string, work func() error) error {
	done := make(chan error, 1)
	go func() {
		defer func() {
			if cause := recover(); cause != nil {
				done <- fmt.Errorf("panic: %v", cause)
			}
		}()
		done <- work()
	}()
	for start := time.Now(); ; {
		select {
		case err := <-done:
			return err
		case <-time.After(5 * time.Second):
			f.Progress(fmt.Sprintf("%s (%s)", line, time.Since(start).Round(time.Second)))
		}
	}
}

func (f Finder) lock(ctx context.Context) (unlock func(), err error) {
	if err := os.MkdirAll(f.Cache, 0o700); err != nil {
		return nil, fmt.Errorf("create the cache of programs: %w; set XDG_CACHE_HOME to a writable folder", err)
	}
	lock := flock.New(filepath.Join(f.Cache, "install.lock"))
	held, err := lock.TryLock()
	if err == nil && !held {
		f.Progress("Waiting for another ballast process to finish installing")
		_, err = lock.TryLockContext(ctx, 200*time.Millisecond)
	}
	if err != nil {
		return nil, fmt.Errorf("lock %s: %w", lock.Path(), err)
	}
	return func() { _ = lock.Unlock() }, nil
}

func (f Finder) look() (Set, error) {
	set := Set{
		Etcd:              f.path(controlPlaneDir, "etcd"),
		APIServer:         f.path(controlPlaneDir, "kube-apiserver"),
		ControllerManager: f.path(controlPlaneDir, "kube-controller-manager"),
		Redis:             f.path(redisDir, "redis-server"),
	}
	if chosen := os.Getenv(redisVariable); chosen != "" {
		set.Redis = executable(chosen)
		if set.Redis == "" {
			return Set{}, fmt.Errorf("%s is %q, which is not a program: point it at a redis-server, or unset it", redisVariable, chosen)
		}
	}
	return set, nil
}

func (f Finder) path(dir, name string) string {
	if _, err := os.Stat(filepath.Join(f.Cache, dir, completeMarker)); err == nil {
		if cached := executable(filepath.Join(f.Cache, dir, "bin", name)); cached != "" {
			return cached
		}
	}
	return executable(name)
}

// executable returns a program's absolute path, or "" when there is none.
func executable(name string) string {
	path, err := exec.LookPath(name)
	if err == nil {
		path, err = filepath.Abs(path)
	}
	if err != nil {
		return ""
	}
	return path
}
