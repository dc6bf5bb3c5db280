//go:build integration

package sandbox_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"k8s.io/client-go/kubernetes"

	"github.com/ballast-ops/ballast/internal/sandbox"
	"github.com/ballast-ops/ballast/internal/sandbox/programs"
	"github.com/ballast-ops/ballast/internal/sandbox/workload"
	"github.com/ballast-ops/ballast/test/sandboxtest"
)

const hostVariable = "BALLAST_TEST_HOST_SANDBOX"

// hostSandbox is a program that runs a sandbox with one Redis pod, prints its
// folder, and stops it when standard input ends.
func hostSandbox() int {
	ctx := context.Background()
	s, err := sandbox.Start(ctx, sandbox.Options{})
	if err != nil {
		fmt.Println(err)
		return 1
	}
	defer s.Stop()
	set := workload.StatefulSet("default", "cache", 1)
	set.Spec.Template.Spec.Containers[0].Image, set.Spec.Template.Spec.Containers[0].Args = "redis:7.0", nil
	if _, err := workload.Create(ctx, kubernetes.NewForConfigOrDie(s.RESTConfig()), set); err != nil {
		fmt.Println(err)
		return 1
	}
	fmt.Println(s.Dir())
	_, _ = io.Copy(io.Discard, os.Stdin)
	return 0
}

type host struct {
	*exec.Cmd
	dir    string
	input  io.Closer
	output io.Reader
}

func startHost(t *testing.T, temp string) host {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), os.Args[0])
	cmd.Env = append(os.Environ(), hostVariable+"=1", "TMPDIR="+temp)
	input, err := cmd.StdinPipe()
	must(t, err)
	pipe, err := cmd.StdoutPipe()
	must(t, err)
	cmd.Stderr = cmd.Stdout
	must(t, cmd.Start())
	output := bufio.NewReader(pipe)
	line, _ := output.ReadString('\n')
	if !strings.HasPrefix(line, temp) {
		t.Fatalf("the host printed %q instead of its folder", line)
	}
	return host{cmd, strings.TrimSpace(line), input, output}
}

// processesIn finds processes by their working directory.
func processesIn(dir string) (pids []int) {
	links, _ := filepath.Glob("/proc/[0-9]*/cwd")
	for _, link := range links {
		if target, _ := os.Readlink(link); strings.HasPrefix(target, dir) {
			pid, _ := strconv.Atoi(filepath.Base(filepath.Dir(link)))
			pids = append(pids, pid)
		}
	}
	return pids
}

func TestNothingOutlivesAKillOrAStop(t *testing.T) {
	sandboxtest.NeedRedis(t)
	temp := t.TempDir()
	bystander := filepath.Join(temp, "ballast-sandbox-notes")
	must(t, os.Mkdir(bystander, 0o700))

	killed := startHost(t, temp)
	children := processesIn(killed.dir)
	if len(children) != 4 {
		t.Fatalf("found processes %v, want etcd, API server, controller manager and Redis", children)
	}
	for _, pid := range children {
		if group, err := syscall.Getpgid(pid); group != pid {
			t.Errorf("process %d is in group %d (%v), within reach of Ctrl-C", pid, group, err)
		}
	}
	info, err := os.Stat(killed.dir)
	must(t, err)
	if info.Mode().Perm() != 0o700 {
		t.Errorf("the folder's mode is %v", info.Mode())
	}
	must(t, killed.Process.Kill())
	_ = killed.Wait() // It reports the kill.
	sandboxtest.Eventually(t, "the children to die", func() error {
		if left := processesIn(killed.dir); len(left) > 0 {
			return fmt.Errorf("%v still run", left)
		}
		return nil
	})

	stopped := startHost(t, temp)
	must(t, stopped.input.Close())
	if noise, _ := io.ReadAll(stopped.output); len(noise) > 0 {
		t.Errorf("the sandbox wrote to the terminal: %s", noise)
	}
	must(t, stopped.Wait())
	if left := processesIn(temp); len(left) > 0 {
		t.Errorf("%v still run after Stop", left)
	}
	if left, _ := filepath.Glob(filepath.Join(temp, "*")); !slices.Equal(left, []string{bystander}) {
		t.Errorf("left %v, want only %s", left, bystander)
	}
}

func TestStartNamesAProgramThatFails(t *testing.T) {
	sandboxtest.Shared(t) // Skips where no sandbox runs.
	bin, temp := t.TempDir(), t.TempDir()
	for _, name := range []string{"etcd", "kube-apiserver", "kube-controller-manager"} {
		must(t, os.WriteFile(filepath.Join(bin, name), []byte("#!/bin/sh\necho disk on fire\nexit 3\n"), 0o700))
	}
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	t.Setenv("PATH", bin)
	t.Setenv("TMPDIR", temp)
	_, err := sandbox.Start(t.Context(), sandbox.Options{})
	if err == nil || !strings.Contains(err.Error(), "etcd ended (exit status 3): disk on fire") {
		t.Errorf("got %v", err)
	}
	if left, _ := os.ReadDir(temp); len(left) > 0 {
		t.Errorf("left %v", left)
	}
}

func TestAskingForRedisWithAnEmptyCacheReportsAFailedInstall(t *testing.T) {
	bin := t.TempDir()
	must(t, os.WriteFile(filepath.Join(bin, "conda"), []byte("#!/bin/sh\necho no space left\nexit 1\n"), 0o700))
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	t.Setenv("PATH", bin)
	if _, err := programs.Find(t.Context(), func(string) {}); err == nil || !strings.Contains(err.Error(), "no space left") {
		t.Errorf("got %v", err)
	}
}
