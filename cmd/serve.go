package cmd

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"time"

	"github.com/google/renameio/v2"
	"github.com/spf13/cobra"

	"github.com/ballast-ops/ballast/controllers"
	"github.com/ballast-ops/ballast/internal/state"
)

// servedHeader opens each kubeconfig that serve writes, so that it overwrites no other.
const servedHeader = "# Written by `ballast serve`, which removes it when it stops.\n"

func (a *app) serveCommand() *cobra.Command {
	var path string
	var port uint16
	command := &cobra.Command{
		Use:   "serve --write-kubeconfig FILE",
		Short: "Run a local Kubernetes endpoint that keeps answering offline",
		Long: `Passes requests on to the cluster and keeps what they read. While the link is down it answers
get, list and watch from the mirror, with their age, and refuses writes. It listens on loopback
only, behind TLS and a token that is in FILE alone.`,
		Example: "  ballast serve --write-kubeconfig ~/offline.yaml &\n  kubectl --kubeconfig ~/offline.yaml get pods",
		Args:    cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			if err := checkReplaceable(path); err != nil {
				return err
			}
			p, err := a.resolveCluster()
			if err != nil {
				return err
			}
			engine, err := a.engine(p, state.ReadProcess)
			if err != nil {
				return err
			}
			defer engine.Stop()
			var written []byte
			defer func() {
				// A later serve may have taken the file over.
				if now, err := os.ReadFile(path); err == nil && bytes.Equal(now, written) {
					_ = os.Remove(path)
				}
			}()
			go logServing(engine.Context(), engine)
			return engine.Serve(command.Context(), int(port), func(address string, kubeconfig []byte) error {
				written = append([]byte(servedHeader), kubeconfig...)
				if err := renameio.WriteFile(path, written, 0o600, renameio.WithStaticPermissions(0o600), renameio.WithTempDir(filepath.Dir(path))); err != nil {
					return state.Refuse("cannot write %s: %w; name a file in a folder that you may write to", path, err)
				}
				absolute, _ := filepath.Abs(path)
				fmt.Printf("Serving %s on %s until Ctrl-C. Use it with:\n  export KUBECONFIG=%s\n", state.Sanitize(p.target.Context), address, state.ShellWord(cmp.Or(absolute, path)))
				return nil
			})
		},
	}
	command.Flags().StringVar(&path, "write-kubeconfig", "", "file to write the endpoint's kubeconfig to")
	command.Flags().Uint16Var(&port, "port", 0, "port on 127.0.0.1 (default: a free one)")
	_ = command.MarkFlagRequired("write-kubeconfig") // the flag exists
	return command
}

func checkReplaceable(path string) error {
	info, err := os.Lstat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err == nil && info.Mode().IsRegular() {
		if text, err := os.ReadFile(path); err == nil && (len(text) == 0 || bytes.HasPrefix(text, []byte(servedHeader))) {
			return checkAbandoned(path, text)
		}
	}
	return state.Refuse("%s exists, and `ballast serve` did not write it: name a new file, so that nothing is overwritten", path)
}

var servedAddress = regexp.MustCompile(`127\.0\.0\.1:\d+`)

func checkAbandoned(path string, kubeconfig []byte) error {
	address := servedAddress.Find(kubeconfig)
	if address == nil {
		return nil
	}
	conn, err := net.DialTimeout("tcp", string(address), time.Second)
	if err != nil {
		return nil
	}
	_ = conn.Close()
	return state.Refuse("%s points at %s, which still answers: use it, stop that `ballast serve`, or name another file", path, address)
}

// logServing prints each change of the link and of the mirror, and sends what waited for the link.
func logServing(ctx context.Context, engine *controllers.Engine) {
	changes, unsubscribe := engine.Store().Subscribe()
	defer unsubscribe()
	last := state.Status{Link: state.Link{State: state.Connecting}}
	for {
		status := engine.Store().Status()
		if link := status.Link; link.State != last.Link.State && link.State == state.Offline {
			fmt.Fprintln(os.Stderr, state.Timestamp(link.Since), "offline:", link.Reason)
		} else if link.State != last.Link.State {
			fmt.Fprintln(os.Stderr, state.Timestamp(link.Since), "live")
			sendQueued(ctx, engine)
		}
		if status.Mirror != last.Mirror && status.Mirror != "" {
			fmt.Fprintln(os.Stderr, "warning:", status.Mirror)
		}
		last = status
		select {
		case <-changes:
		case <-ctx.Done():
			return
		}
	}
}
