package credential

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"time"

	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

// RelayCommand is the first argument with which the program must call Relay on the second.
const RelayCommand = "credential-relay"

const infoVariable = "KUBERNETES_EXEC_INFO"

// Relay passes client-go's question to the process that listens on socket, and prints the answer.
func Relay(socket string, out io.Writer) error {
	conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: socket})
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	_, err = io.WriteString(conn, os.Getenv(infoVariable))
	if err := errors.Join(err, conn.CloseWrite()); err != nil {
		return err
	}
	if n, err := io.Copy(out, conn); err != nil || n > 0 {
		return err
	}
	return errors.New("the plugin gave no credentials")
}

// listen serves a plugin on a socket in a private folder, and gives the relay that leads there.
func (k *Manager) listen(plugin *Plugin) (relay clientcmdapi.ExecConfig, err error) {
	self := "/proc/self/exe" // It outlasts an upgrade of the file.
	if runtime.GOOS != "linux" {
		if self, err = os.Executable(); err != nil {
			return relay, err
		}
	}
	dir, err := os.MkdirTemp("", "ballast-login-")
	if err != nil {
		return relay, err
	}
	socket := filepath.Join(dir, "socket")
	listener, err := net.Listen("unix", socket)
	if err != nil {
		return relay, errors.Join(err, os.Remove(dir))
	}
	context.AfterFunc(k.life, func() { _ = listener.Close() })
	k.serving.Go(func() {
		defer func() { _ = os.RemoveAll(dir) }()
		for k.life.Err() == nil {
			if conn, err := listener.Accept(); err == nil {
				answer(conn, plugin)
			} else if !errors.Is(err, net.ErrClosed) {
				time.Sleep(100 * time.Millisecond) // Out of file descriptors, perhaps.
			}
		}
	})
	relay = plugin.config
	relay.Command, relay.Args, relay.Env = self, []string{RelayCommand, socket}, nil
	relay.InteractiveMode = clientcmdapi.NeverExecInteractiveMode
	return relay, nil
}

func answer(conn net.Conn, plugin *Plugin) {
	defer func() { _ = conn.Close() }()
	_ = conn.SetReadDeadline(time.Now().Add(5 * time.Second))
	if request, err := io.ReadAll(conn); err == nil {
		_, _ = conn.Write(plugin.credentials(request))
	}
}
