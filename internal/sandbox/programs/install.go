package programs

import (
	"archive/tar"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"strings"
	"time"

	"github.com/ballast-ops/ballast/internal/sandbox/child"
)

const (
	etcdVersion     = "v3.6.5"
	downloadTimeout = 20 * time.Minute
)

// Release is a program as its makers publish it.
type Release struct {
	Program     string
	URL         string // The program itself, or a .tar.gz that holds it.
	ChecksumURL string // A bare SHA-256 sum, or lines of sum and file name.
}

// makersReleases lists the control plane's official Linux builds.
func makersReleases(arch string) []Release {
	etcd := "https://github.com/etcd-io/etcd/releases/download/" + etcdVersion
	releases := []Release{{"etcd", fmt.Sprintf("%s/etcd-%s-linux-%s.tar.gz", etcd, etcdVersion, arch), etcd + "/SHA256SUMS"}}
	for _, program := range []string{"kube-apiserver", "kube-controller-manager"} {
		url := fmt.Sprintf("https://dl.k8s.io/release/v%s/bin/linux/%s/%s", kubernetesVersion, arch, program)
		releases = append(releases, Release{program, url, url + ".sha256"})
	}
	return releases
}

func (f Finder) download(ctx context.Context, scratch, prefix string) error {
	ctx, cancel := context.WithTimeout(ctx, downloadTimeout)
	defer cancel()
	bin := filepath.Join(prefix, "bin")
	if err := os.MkdirAll(bin, 0o700); err != nil {
		return err
	}
	for _, release := range f.Releases {
		if err := release.install(ctx, scratch, bin); err != nil {
			return fmt.Errorf("download %s: %w", release.Program, err)
		}
	}
	return nil
}

func (r Release) install(ctx context.Context, scratch, bin string) error {
	var sums strings.Builder
	if err := fetch(ctx, r.ChecksumURL, &sums, 1<<20); err != nil {
		return err
	}
	want := publishedSum(sums.String(), path.Base(r.URL))
	if want == "" {
		return fmt.Errorf("%s holds no checksum for %s", r.ChecksumURL, path.Base(r.URL))
	}
	file, err := os.CreateTemp(scratch, r.Program)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	hash := sha256.New()
	if err := fetch(ctx, r.URL, io.MultiWriter(file, hash), 1<<30); err != nil {
		return err
	}
	if got := hex.EncodeToString(hash.Sum(nil)); !strings.EqualFold(got, want) {
		return fmt.Errorf("%s has checksum %s, but %s was published", r.URL, got, want)
	}
	if _, err := file.Seek(0, io.SeekStart); err != nil {
		return err
	}
	var program io.Reader = file
	if strings.HasSuffix(r.URL, ".tar.gz") {
		if program, err = archiveMember(file, r.Program); err != nil {
			return err
		}
	}
	out, err := os.OpenFile(filepath.Join(bin, r.Program), os.O_CREATE|os.O_WRONLY|os.O_EXCL, 0o700)
	if err != nil {
		return err
	}
	_, err = io.Copy(out, program)
	return errors.Join(err, out.Close())
}

func publishedSum(sums, file string) string {
	for line := range strings.Lines(sums) {
		words := strings.Fields(line)
		if len(words) == 0 || len(words[0]) != 2*sha256.Size {
			continue
		}
		if len(words) == 1 || strings.TrimPrefix(words[1], "*") == file {
			return words[0]
		}
	}
	return ""
}

// fetch copies at most limit bytes; a cut-off file then fails its checksum.
func fetch(ctx context.Context, url string, to io.Writer, limit int64) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	reply, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer func() { _ = reply.Body.Close() }()
	if reply.StatusCode != http.StatusOK {
		return fmt.Errorf("%s answered %s", url, reply.Status)
	}
	_, err = io.Copy(to, io.LimitReader(reply.Body, limit))
	return err
}

func archiveMember(archive io.Reader, name string) (io.Reader, error) {
	unzipped, err := gzip.NewReader(archive)
	if err != nil {
		return nil, err
	}
	members := tar.NewReader(unzipped)
	for {
		header, err := members.Next()
		if err != nil {
			return nil, fmt.Errorf("look for %s in the archive: %w", name, err)
		}
		if header.Typeflag == tar.TypeReg && path.Base(header.Name) == name {
			return members, nil
		}
	}
}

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
