// Package sandbox runs a throw-away Kubernetes cluster on loopback, with no
// root: real etcd, API server, controller manager and Redis, and stand-ins for
// the nodes and the volume driver. It never writes to the terminal.
package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/ballast-ops/ballast/internal/sandbox/child"
	"github.com/ballast-ops/ballast/internal/sandbox/loop"
	"github.com/ballast-ops/ballast/internal/sandbox/node"
	"github.com/ballast-ops/ballast/internal/sandbox/programs"
	"github.com/ballast-ops/ballast/internal/sandbox/scene"
	"github.com/ballast-ops/ballast/internal/sandbox/storage"
	"github.com/ballast-ops/ballast/internal/worker"
)

const (
	// SceneNamespace holds the demo scene, and is the kubeconfig's default.
	SceneNamespace = "shop"
	startTimeout   = 3 * time.Minute
)

// Options tune a sandbox. The zero value suits the demo.
type Options struct {
	// Progress receives lines for the user, on the goroutine that called Start or Seed.
	Progress func(line string)
	// AuditPolicy, if set, says which requests are recorded in logs/audit.log below Dir.
	AuditPolicy string
	// VolumeStep is how long each step of a volume's expansion takes; a second by default.
	VolumeStep time.Duration
}

// Sandbox is a running cluster.
type Sandbox struct {
	options  Options
	folder   *folder
	config   *rest.Config
	hasRedis bool

	logFile *os.File
	log     *slog.Logger
	servers []*child.Process
	group   *worker.Group
	cluster *loop.Cluster
	node    *node.Node
	stop    sync.Once

	apiServer    *child.Process
	runAPIServer func(context.Context) error
}

// RunsOn says why the sandbox cannot run on an operating system, or is nil.
func RunsOn(system string) error {
	if system != "linux" {
		return fmt.Errorf("the sandbox needs Linux, and this is %s: run it in a Linux container or virtual machine, or point ballast at a kind cluster", system)
	}
	return nil
}

// Start installs any missing programs and starts an empty cluster. ctx bounds
// the start only: the cluster runs until Stop, or until this process dies.
func Start(ctx context.Context, options Options) (*Sandbox, error) {
	if err := RunsOn(runtime.GOOS); err != nil {
		return nil, err
	}
	if options.Progress == nil {
		options.Progress = func(string) {}
	}
	found, err := programs.Find(ctx, options.Progress)
	if err != nil {
		return nil, err
	}
	s := &Sandbox{options: options}
	if s.folder, err = newFolder(); err != nil {
		return nil, err
	}
	if s.logFile, err = os.Create(s.folder.path("logs", "stand-ins.log")); err != nil {
		s.folder.remove()
		return nil, err
	}
	s.log = slog.New(slog.NewTextHandler(s.logFile, nil))
	s.group = worker.NewGroup(s.log)
	if err := s.start(ctx, found); err != nil {
		s.Stop()
		return nil, fmt.Errorf("start the sandbox: %w", err)
	}
	return s, nil
}

func (s *Sandbox) start(ctx context.Context, found programs.Set) error {
	ctx, cancel := s.bounded(ctx)
	defer cancel()
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)

	s.options.Progress("Starting etcd and the API server")
	client, err := s.startAPIServer(ctx, found, fail)
	if err != nil {
		return err
	}
	s.options.Progress("Starting the controllers, nodes and volume driver")
	if err := s.startControllers(found, fail); err != nil {
		return err
	}
	if s.cluster, err = loop.Watch(ctx, s.group, client); err != nil {
		return err
	}
	volumes := s.folder.path("volumes")
	s.node = node.New(s.group, s.cluster, node.Config{
		PodsDir: s.folder.path("pods"), VolumesDir: volumes, LogsDir: s.folder.path("logs"), Redis: found.Redis, API: s.RESTConfig(),
	})
	if found.Redis == "" {
		s.options.Progress("Running without Redis: install the package redis-server to include it")
	} else if err := s.node.CheckRedisPorts(); err != nil {
		s.options.Progress("Running without Redis: " + err.Error())
	} else {
		s.hasRedis = true
	}
	err = errors.Join(
		s.node.Start(ctx),
		storage.Start(ctx, s.group, s.cluster, volumes, cmp.Or(s.options.VolumeStep, time.Second)))
	if err != nil {
		return err
	}
	return awaitNamespace(ctx, client, metav1.NamespaceDefault)
}

// bounded limits a start-up step, and keeps client-go's logs off the terminal.
func (s *Sandbox) bounded(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(logr.NewContextWithSlogLogger(ctx, s.log), startTimeout)
}

// Kubeconfig returns the path of an administrator's kubeconfig.
func (s *Sandbox) Kubeconfig() string { return s.folder.path("kubeconfig") }

// RESTConfig returns a fresh copy of the administrator's configuration, with no rate limit.
func (s *Sandbox) RESTConfig() *rest.Config { return rest.CopyConfig(s.config) }

// Dir returns the sandbox's private folder, which Stop removes.
func (s *Sandbox) Dir() string { return s.folder.root }

// HasRedis reports whether Redis pods can run.
func (s *Sandbox) HasRedis() bool { return s.hasRedis }

// Stop ends every process and removes every file. It may be called again.
func (s *Sandbox) Stop() {
	s.stop.Do(func() {
		s.group.Stop(time.Minute)
		if s.node != nil {
			s.node.Close()
		}
		// The data is about to be deleted, so nothing needs a graceful end.
		for _, server := range slices.Backward(s.servers) {
			server.Kill()
		}
		_ = s.logFile.Close()
		s.folder.remove()
	})
}

// Seed creates the demo scene in SceneNamespace, and returns once it is ready.
// Call it once. The scene's elections and traffic outlive ctx and end at Stop.
func (s *Sandbox) Seed(ctx context.Context) error {
	ctx, cancel := s.bounded(ctx)
	defer cancel()
	s.options.Progress("Starting the databases in namespace " + SceneNamespace)
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: SceneNamespace}}
	_, err := s.cluster.Client.CoreV1().Namespaces().Create(ctx, namespace, metav1.CreateOptions{})
	if err == nil {
		err = awaitNamespace(ctx, s.cluster.Client, SceneNamespace)
	}
	if err == nil {
		err = scene.Seed(ctx, s.group, s.cluster, SceneNamespace, s.hasRedis)
	}
	if err != nil {
		return fmt.Errorf("seed the sandbox: %w", err)
	}
	return nil
}
