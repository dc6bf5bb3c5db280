// Package postgres is what the drivers of PostgreSQL share: how replicas stand to their primary, and
// whether the server itself answers.
package postgres

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"

	"github.com/ballast-ops/ballast/controllers/driver/podclient"
	"github.com/ballast-ops/ballast/controllers/workload"
	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/internal/worker"
)

// DefaultPort is PostgreSQL's.
const DefaultPort = 5432

// Instance is one server by its own word. Its position is the furthest that it has written or received.
type Instance struct {
	workload.Member
	// Alias is the name that it replicates under, and IP its address.
	Alias, IP string
	Replayed  int64
	// Receiving is nil where the replica does not say whether it streams.
	Receiving *bool
	Paused    bool
	// AsksPassword is true where psql gets in only with the superuser's password.
	AsksPassword bool
	// Senders are its rows of pg_stat_replication. ListsSenders is false where those are not known.
	Senders      []Sender
	ListsSenders bool
}

// Sender is a replica as the server that it streams from sees it.
type Sender struct{ Name, IP, State, SyncState string }

// Synchronous reports whether commits wait for the replica.
func (s Sender) Synchronous() bool {
	return s.State == "streaming" && (s.SyncState == "sync" || s.SyncState == "quorum")
}

const (
	// catchUpTime is how long a replica gets to reach a position that its primary had. Replies are
	// not taken at one instant, so a busy database would otherwise always seem to lag.
	catchUpTime = 500 * time.Millisecond
	// A replica that has the WAL loses nothing, but must replay it before it takes over.
	replayLimit = 256 << 20
)

// Primary gives the instance that leads on the newest timeline, or nil.
func Primary(instances []Instance) (primary *Instance) {
	for i := range instances {
		if instance := &instances[i]; instance.Primary && instance.Down == "" && (primary == nil || instance.Timeline > primary.Timeline) {
			primary = instance
		}
	}
	return primary
}

// Relate judges each replica against the primary. lagLimit is how many bytes one may lack and still
// take over. askAgain reads an instance afresh, and is nil where that would tell nothing new.
func Relate(ctx context.Context, instances []Instance, lagLimit int64, askAgain func(i int) Instance) {
	primary := Primary(instances)
	senders := lo.FlatMap(instances, func(instance Instance, _ int) []Sender { return instance.Senders })
	var judging sync.WaitGroup
	for i := range instances {
		replica := &instances[i]
		if !replica.Replica || replica.Down != "" {
			continue
		}
		if primary == nil {
			replica.State = lo.Ternary(lo.FromPtr(replica.Receiving), "streaming", replica.State)
			continue
		}
		sender, listed := lo.Find(senders, func(s Sender) bool { return s.Name == replica.Name || s.Name == replica.Alias && s.Name != "" })
		if !listed {
			sender, listed = lo.Find(senders, func(s Sender) bool { return s.IP == replica.IP && s.IP != "" && s.State != "backup" })
		}
		judging.Go(func() {
			if askAgain != nil && listed && primary.Position-replica.Position > lagLimit && worker.Sleep(ctx, catchUpTime) == nil {
				if again := askAgain(i); again.Replica && again.Down == "" {
					replica.Progress, replica.Replayed = again.Progress, again.Replayed
				}
			}
			replica.judge(primary, sender, listed, lagLimit)
		})
	}
	judging.Wait()
}

func (r *Instance) judge(primary *Instance, sender Sender, listed bool, lagLimit int64) {
	r.Follows, r.Synchronous = primary.Name, r.Synchronous || sender.Synchronous()
	r.Lag, r.LagKnown = max(0, primary.Position-r.Replayed), r.Replayed > 0
	behind := fmt.Sprintf("%s behind %s", state.MemorySize(r.Lag), primary.Name)
	andBehind := lo.Ternary(r.Lag > 0, ", and is "+behind, "")
	outOfSync := func(word, format string, args ...any) {
		r.State, r.OutOfSync, r.Reason = word, true, fmt.Sprintf(format, args...)
	}
	switch {
	case primary.ListsSenders && !listed || r.Receiving != nil && !*r.Receiving:
		outOfSync("not streaming", "is not streaming%s", andBehind)
	case r.Paused:
		outOfSync("replay paused", "has its replay paused%s", andBehind)
		exec := state.Kubectl("exec").With(r.Name, "-c", r.Container).WithIf(r.AsksPassword, "-it").In(r.Pod.Namespace)
		r.Fix = workload.Run(exec.Then(lo.Ternary(r.AsksPassword, "psql -h localhost", "psql"), "-U postgres -c 'select pg_wal_replay_resume()'"))
	case listed && sender.State != "streaming", primary.Position-r.Position > lagLimit, r.Lag > replayLimit && r.Unfit == "":
		outOfSync("catching up", "is %s", behind)
		r.CatchingUp = true
	case listed || r.Receiving != nil:
		r.State = "streaming"
	}
}

// Members gives the instances as the rest of ballast knows them.
func Members(instances []Instance) []workload.Member {
	return lo.Map(instances, func(instance Instance, _ int) workload.Member { return instance.Member })
}

// Postmaster is the process that takes a server's new connections. A manager keeps a connection of
// its own, so its status stays good while this process hangs.
type Postmaster struct {
	dialer        *podclient.Dialer
	tunnel        *kube.Tunnel
	port          int
	skipsLoopback bool
}

// NewPostmaster dials nothing.
func NewPostmaster(dialer *podclient.Dialer, tunnel *kube.Tunnel, port int, skipsLoopback bool) *Postmaster {
	return &Postmaster{dialer, tunnel, port, skipsLoopback}
}

// gssEncryptionRequest gets one byte in answer, needs no login, and leaves no error in the server's log.
var gssEncryptionRequest = []byte{0, 0, 0, 8, 0x04, 0xd2, 0x16, 0x30}

// Check opens a connection as a client would.
func (p *Postmaster) Check(ctx context.Context, pod *corev1.Pod) error {
	err := p.connect(ctx, pod)
	// Another connection's failure may have closed the tunnel.
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrClosedPipe) {
		return p.connect(ctx, pod)
	}
	return err
}

func (p *Postmaster) connect(ctx context.Context, pod *corev1.Pod) error {
	target := podclient.TargetOf(pod, p.port)
	target.Tunnel, target.SkipsLoopback = p.tunnel, p.skipsLoopback
	conn, err := p.dialer.Dial(ctx, target)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	if _, err = conn.Write(gssEncryptionRequest); err == nil {
		_, err = io.ReadFull(conn, make([]byte, 1))
	}
	if err != nil {
		p.tunnel.Close()
	}
	return err
}
