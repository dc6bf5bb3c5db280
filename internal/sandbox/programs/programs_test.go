package programs

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"golang.org/x/sync/errgroup"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// mirror serves releases from loopback, to a machine with nothing on its PATH.
type mirror struct {
	Finder
	files    map[string]string
	requests atomic.Int32
}

func newMirror(t *testing.T) *mirror {
	t.Setenv("PATH", t.TempDir())
	t.Setenv(redisVariable, "")
	var archive bytes.Buffer
	zipped := gzip.NewWriter(&archive)
	members := tar.NewWriter(zipped)
	for _, name := range []string{"etcdctl", "etcd"} {
		must(t, members.WriteHeader(&tar.Header{Name: "etcd-v3/" + name, Size: int64(len(name))}))
		_, err := members.Write([]byte(name))
		must(t, err)
	}
	must(t, errors.Join(members.Close(), zipped.Close()))

	m := &mirror{files: map[string]string{
		"/etcd.tar.gz": archive.String(),
		"/SHA256SUMS":  fmt.Sprintf("%x  other.zip\n%x  etcd.tar.gz\n", sha256.Sum256(nil), sha256.Sum256(archive.Bytes())),
	}}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		m.requests.Add(1)
		if content, found := m.files[r.URL.Path]; found {
			_, _ = w.Write([]byte(content))
		} else {
			http.NotFound(w, r)
		}
	}))
	t.Cleanup(server.Close)
	m.Finder = Finder{
		Cache: t.TempDir(), Progress: func(string) {},
		Releases: []Release{{"etcd", server.URL + "/etcd.tar.gz", server.URL + "/SHA256SUMS"}},
	}
	for _, name := range []string{"kube-apiserver", "kube-controller-manager"} {
		m.files["/"+name], m.files["/"+name+".sha256"] = name, fmt.Sprintf("%x", sha256.Sum256([]byte(name)))
		m.Releases = append(m.Releases, Release{name, server.URL + "/" + name, server.URL + "/" + name + ".sha256"})
	}
	return m
}

func wantOnlyTheLock(t *testing.T, cache string) {
	t.Helper()
	if left, _ := os.ReadDir(cache); len(left) != 1 || left[0].Name() != "install.lock" {
		t.Errorf("the cache holds %v", left)
	}
}

func TestConcurrentStartsDownloadOnceOverAnInterruptedInstall(t *testing.T) {
	m := newMirror(t)
	bin := filepath.Join(m.Cache, controlPlaneDir, "bin")
	must(t, os.MkdirAll(bin, 0o700))
	for _, release := range m.Releases {
		must(t, os.WriteFile(filepath.Join(bin, release.Program), []byte("half"), 0o700))
	}
	var starts errgroup.Group
	sets := make([]Set, 4)
	for i := range sets {
		starts.Go(func() (err error) { sets[i], err = m.Find(t.Context()); return err })
	}
	must(t, starts.Wait())
	for _, set := range sets {
		for _, path := range []string{set.Etcd, set.APIServer, set.ControllerManager} {
			if content, err := os.ReadFile(path); string(content) != filepath.Base(path) {
				t.Errorf("%s holds %q (%v)", path, content, err)
			}
		}
		if set.Redis != "" {
			t.Errorf("found a Redis at %s", set.Redis)
		}
	}
	if got := m.requests.Load(); got != 6 {
		t.Errorf("made %d requests for three programs and their checksums", got)
	}
}

func TestBadDownloadsInstallNothing(t *testing.T) {
	for want, spoil := range map[string]func(files map[string]string){
		"kube-controller-manager has checksum": func(files map[string]string) { files["/kube-controller-manager"] += "!" },
		"etcd.tar.gz has checksum":             func(files map[string]string) { files["/etcd.tar.gz"] = files["/etcd.tar.gz"][:40] },
		"holds no checksum":                    func(files map[string]string) { files["/kube-apiserver.sha256"] = "<html>" },
		"404":                                  func(files map[string]string) { delete(files, "/SHA256SUMS") },
	} {
		t.Run(want, func(t *testing.T) {
			m := newMirror(t)
			spoil(m.files)
			if _, err := m.Find(t.Context()); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("got %v", err)
			}
			wantOnlyTheLock(t, m.Cache)
		})
	}
}

func TestFailedCondaInstallLeavesNothing(t *testing.T) {
	m := newMirror(t)
	script := "#!/bin/sh\n/bin/mkdir -p \"$5/bin\" \"$CONDA_PKGS_DIRS\"\necho no space left\nexit 1\n"
	must(t, os.WriteFile(filepath.Join(os.Getenv("PATH"), "conda"), []byte(script), 0o700))
	if _, err := m.Find(t.Context()); err == nil || !strings.Contains(err.Error(), "no space left") {
		t.Errorf("got %v", err)
	}
	wantOnlyTheLock(t, m.Cache)
}

func TestChosenRedisMustExist(t *testing.T) {
	m := newMirror(t)
	t.Setenv(redisVariable, filepath.Join(t.TempDir(), "redis-server"))
	if _, err := m.Find(t.Context()); err == nil || !strings.Contains(err.Error(), redisVariable) {
		t.Errorf("got %v", err)
	}
}
