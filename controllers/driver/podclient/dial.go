package podclient

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/ballast-ops/ballast/controllers/workload"
	"github.com/ballast-ops/ballast/internal/kube"
)

// These three say that a server is down. Any other error says only that it could not be asked.
var (
	ErrNotRunning = errors.New("not running")
	ErrRefused    = errors.New("refuses connections")
	ErrNoAnswer   = errors.New("takes connections but does not answer")
)

// ErrDialOff marks a pod that ballast has been told not to connect to.
var ErrDialOff = errors.New("--redis-dial is off, so ballast connects to no database pod")

// ErrForbidden marks a port-forward that the user has no permission for.
var ErrForbidden = errors.New("port-forward is forbidden: ask for create and get on pods/portforward")

// IsDown reports whether an error is the server's own failure.
func IsDown(err error) bool {
	return errors.Is(err, ErrNotRunning) || errors.Is(err, ErrRefused) || errors.Is(err, ErrNoAnswer)
}

// Blame puts a failure to read a member where it belongs.
func Blame(member *workload.Member, server string, err error) {
	switch {
	case errors.Is(err, ErrNotRunning):
		member.Down = "NotRunning"
	case errors.Is(err, ErrRefused):
		member.Down, member.Reason = workload.NoAnswer, server+" "+ErrRefused.Error()
	case errors.Is(err, ErrNoAnswer):
		member.Down, member.Reason = workload.NoAnswer, server+" "+ErrNoAnswer.Error()
	default:
		member.Unread = err
	}
}

// Dialer reaches pods as --redis-dial says.
type Dialer struct {
	Client *kube.Client
	Cache  *kube.Cache
	// Mode is "direct", "off", or else port-forward.
	Mode string
	// Timeout is how long a server may be silent.
	Timeout time.Duration

	// silent is for silence.
	silent sync.Map

	mu sync.Mutex
	// forbidden holds when port-forward was last refused in a namespace, so that it is not asked for every second.
	forbidden map[string]time.Time
}

const forbiddenFor = 30 * time.Second

// Direct reports whether pods are dialled without the API server.
func (d *Dialer) Direct() bool { return d.Mode == "direct" }

// Off reports whether no pod is dialled, and no Secret read.
func (d *Dialer) Off() bool { return d.Mode == "off" }

// RequestTimeout bounds a question with its two tries, however slow the link.
func (d *Dialer) RequestTimeout() time.Duration { return 2*d.Client.Link.Timeout() + 2*d.Timeout }

// Target is a port of a pod.
type Target struct {
	Namespace, Pod, IP string
	Port               int
	// SkipsLoopback is true where the server listens only on the pod's address.
	SkipsLoopback bool
	// NotReady shortens the wait for a connection, since the pod's node may be gone.
	NotReady bool
	// Tunnel, if set, carries the port-forward.
	Tunnel *kube.Tunnel
}

// TargetOf names a port of a cached pod.
func TargetOf(pod *corev1.Pod, port int) Target {
	return Target{Namespace: pod.Namespace, Pod: pod.Name, IP: pod.Status.PodIP, Port: port, NotReady: !kube.PodReady(pod)}
}

// SkipsLoopback reports whether a server that listens on these hosts cannot be reached by port-forward.
func SkipsLoopback(hosts ...string) bool {
	return len(hosts) > 0 && !slices.ContainsFunc(hosts, func(host string) bool {
		host = strings.Trim(host, "-[]")
		ip := net.ParseIP(host)
		return host == "" || host == "localhost" || strings.Contains(host, "*") || ip.IsLoopback() || ip.IsUnspecified()
	})
}

// Dial gives a connection for short questions. Its errors tell whether the server is down.
func (d *Dialer) Dial(ctx context.Context, target Target) (net.Conn, error) {
	began := time.Now()
	conn, err := d.DialPatiently(ctx, target)
	if err != nil {
		return nil, err
	}
	server := silence{&d.silent, fmt.Sprint(target.Namespace, "/", target.Pod, "/", target.IP, ":", target.Port)}
	// A connection takes several round trips to make, so this is ample for an answer on a slow link.
	return &watchedConn{Conn: conn, opened: time.Now(), timeout: d.Timeout, allowance: time.Since(began), server: server}, nil
}

// DialPatiently gives a connection on which the server may take any time to answer.
func (d *Dialer) DialPatiently(ctx context.Context, target Target) (conn net.Conn, err error) {
	timeout := d.Client.Link.Timeout()
	if target.NotReady || d.Direct() {
		timeout = min(timeout, d.Timeout)
	}
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, fmt.Errorf("no connection within %s", timeout))
	defer cancel()
	switch {
	case d.Off():
		return nil, ErrDialOff
	case d.Direct():
		conn, err = (&net.Dialer{KeepAlive: 15 * time.Second}).DialContext(ctx, "tcp", net.JoinHostPort(target.IP, strconv.Itoa(target.Port)))
		if errors.Is(err, syscall.ECONNREFUSED) {
			err = fmt.Errorf("port %d %w", target.Port, ErrRefused)
		} else if err != nil && ctx.Err() != nil {
			err = fmt.Errorf("%w; a NetworkPolicy may block port %d", context.Cause(ctx), target.Port)
		}
		return conn, err
	case target.SkipsLoopback:
		return nil, errors.New("it listens only on its pod's address, which a port-forward does not reach; let it listen on 127.0.0.1 too")
	case d.isForbidden(target.Namespace, false):
		return nil, ErrForbidden
	case target.Tunnel != nil:
		if conn, err = target.Tunnel.Dial(ctx, target.Port); err != nil {
			target.Tunnel.Close()
		}
	default:
		conn, err = d.Client.DialPod(ctx, target.Namespace, target.Pod, target.Port)
	}
	// A refused upgrade does not always keep its status.
	if err != nil && d.isForbidden(target.Namespace, apierrors.IsForbidden(err) || strings.Contains(err.Error(), "is forbidden")) {
		return nil, ErrForbidden
	}
	return conn, err
}

func (d *Dialer) isForbidden(namespace string, justNow bool) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	if justNow {
		d.forbidden = lo.Assign(d.forbidden, map[string]time.Time{namespace: time.Now()})
	}
	return time.Since(d.forbidden[namespace]) < forbiddenFor
}

// CheckRunning is ErrNotRunning where Kubernetes itself says that a container is not.
func CheckRunning(pod *corev1.Pod, container *corev1.Container) error {
	why := ""
	for _, status := range pod.Status.ContainerStatuses {
		if status.Name == container.Name && status.State.Waiting != nil {
			why = status.State.Waiting.Reason
		} else if status.Name == container.Name && status.State.Terminated != nil {
			why = "its container has exited"
		}
	}
	if pod.Status.PodIP == "" || pod.Status.Phase != corev1.PodRunning {
		why = cmp.Or(why, "the pod is "+string(pod.Status.Phase))
	}
	if why == "" {
		return nil
	}
	return fmt.Errorf("%w: %s", ErrNotRunning, why)
}
