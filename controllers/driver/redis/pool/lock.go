package pool

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"

	"github.com/ballast-ops/ballast/controllers/driver/redis/topology"
	"github.com/ballast-ops/ballast/internal/worker"
)

const (
	workPrefix = "ballast:"      // then the pool's token
	lockPrefix = "ballast-lock:" // then the token, a colon and the holder

	heartbeat   = time.Second
	releaseWait = 2 * time.Second
	// A holder stops writing after holdFor without a heartbeat, and others wait
	// for staleAfter. The gap covers what is already on the wire.
	holdFor    = 10 * time.Second
	staleAfter = 15 * time.Second
)

// ErrLockLost means that another process may have taken the cluster over.
var ErrLockLost = errors.New("lost the connections that lock the cluster")

// BusyError names the process that holds a cluster.
type BusyError struct{ Holder string }

func (e *BusyError) Error() string {
	return fmt.Sprintf("another ballast (%s) is changing this cluster; wait for it, or cancel it there", e.Holder)
}

// Lock is the right to change one cluster, by whatever name it was reached. It
// is a named connection to each node, so it needs no key and dies with its process.
type Lock struct {
	lastBeat atomic.Int64 // Unix nanoseconds of the wall clock, which runs on while a laptop sleeps
	stop     context.CancelFunc
	beating  sync.WaitGroup
	clients  []*redis.Client
	conns    []*redis.Conn
}

// Lock takes the cluster for holder, or returns a *BusyError.
func (p *Pool) Lock(ctx context.Context, cluster *topology.Cluster, holder string) (*Lock, error) {
	for attempt := 1; ; attempt++ {
		lock, err := p.tryLock(ctx, slices.Concat(cluster.Members, cluster.Unjoined), holder)
		var busy *BusyError
		if !errors.As(err, &busy) || attempt == 3 {
			return lock, err
		}
		// Two that start together see each other and both step back.
		if err := worker.Sleep(ctx, 20*time.Millisecond+rand.N(150*time.Millisecond)); err != nil {
			return nil, err
		}
	}
}

func (p *Pool) tryLock(ctx context.Context, members []*topology.Member, holder string) (*Lock, error) {
	beatCtx, stop := context.WithCancel(context.WithoutCancel(ctx))
	lock := &Lock{stop: stop}
	lock.lastBeat.Store(time.Now().UnixNano())
	name := lockPrefix + p.token + ":" + strings.Map(nameRune, holder)
	ctx, cancel := context.WithTimeout(ctx, holdFor)
	defer cancel()
	lists := make([][]connection, len(members))
	var group errgroup.Group
	for i, m := range members {
		client := redis.NewClient(p.options(p.nodeOf(m).Endpoint))
		conn := client.Conn()
		lock.clients, lock.conns = append(lock.clients, client), append(lock.conns, conn)
		group.Go(func() error {
			batch := conn.Pipeline()
			batch.Do(ctx, "client", "setname", name)
			list := batch.ClientList(ctx)
			if _, err := batch.Exec(ctx); err != nil {
				return fmt.Errorf("lock %s with CLIENT SETNAME and CLIENT LIST: %w", m.Name, err)
			}
			lists[i] = parseClients(list.Val())
			return nil
		})
	}
	err := group.Wait()
	if err == nil {
		err = p.evictStale(ctx, members, lists)
	}
	if err != nil {
		lock.Release()
		return nil, err
	}
	for _, conn := range lock.conns {
		lock.beating.Go(func() { lock.beat(beatCtx, conn) })
	}
	return lock, nil
}

// evictStale refuses if a rival is alive. It cuts every connection of one that
// fell silent, so that commands stuck in its dead link can never arrive.
func (p *Pool) evictStale(ctx context.Context, members []*topology.Member, lists [][]connection) error {
	stale := map[string]bool{}
	for _, c := range slices.Concat(lists...) {
		if c.locks && c.token != p.token {
			if c.idle < staleAfter {
				return &BusyError{Holder: c.holder}
			}
			stale[c.token] = true
		}
	}
	for i, list := range lists {
		for _, c := range list {
			if stale[c.token] {
				if err := p.Do(ctx, members[i], "client", "kill", "id", c.id); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

func (l *Lock) beat(ctx context.Context, conn *redis.Conn) {
	for worker.Sleep(ctx, heartbeat) == nil {
		sent := time.Now().UnixNano()
		// An error reply, such as LOADING, resets the idle time just as well.
		if err := conn.Ping(context.WithoutCancel(ctx)).Err(); err != nil && !IsReply(err) {
			return
		}
		if sent > l.lastBeat.Load() {
			l.lastBeat.Store(sent)
		}
	}
}

// Check returns ErrLockLost unless some node has lately heard from this holder.
func (l *Lock) Check() error {
	if time.Now().UnixNano()-l.lastBeat.Load() > int64(holdFor) {
		return ErrLockLost
	}
	return nil
}

// Release gives the cluster up.
func (l *Lock) Release() {
	l.stop()
	closeAll := sync.OnceFunc(func() {
		for _, client := range l.clients {
			_ = client.Close()
		}
	})
	defer time.AfterFunc(releaseWait, closeAll).Stop()
	l.beating.Wait()
	l.lastBeat.Store(0)
	// A port-forward keeps its end open for a while after this one has closed, so the name goes first.
	var unnaming sync.WaitGroup
	for _, conn := range l.conns {
		unnaming.Go(func() { _ = conn.ClientSetName(context.Background(), "").Err() })
	}
	unnaming.Wait()
	closeAll()
}

// nameRune keeps to the characters that Redis allows in a connection's name.
func nameRune(r rune) rune {
	if r <= ' ' || r > '~' {
		return '_'
	}
	return r
}

type connection struct {
	id, token, holder string
	locks             bool
	idle              time.Duration
}

// parseClients picks ballast's connections out of a CLIENT LIST reply.
func parseClients(reply string) []connection {
	var found []connection
	for line := range strings.Lines(reply) {
		if !strings.Contains(line, " name=ballast") {
			continue
		}
		fields := map[string]string{}
		for _, field := range strings.Fields(line) {
			name, value, _ := strings.Cut(field, "=")
			fields[name] = value
		}
		idle, _ := strconv.Atoi(fields["idle"])
		c := connection{id: fields["id"], idle: time.Duration(idle) * time.Second}
		if rest, ok := strings.CutPrefix(fields["name"], lockPrefix); ok {
			c.locks = true
			c.token, c.holder, _ = strings.Cut(rest, ":")
		} else if c.token, ok = strings.CutPrefix(fields["name"], workPrefix); !ok {
			continue
		}
		found = append(found, c)
	}
	return found
}

// Unlocked returns a *BusyError if another process holds the cluster. It changes nothing.
func (p *Pool) Unlocked(ctx context.Context, cluster *topology.Cluster) error {
	ctx, cancel := context.WithTimeout(ctx, holdFor)
	defer cancel()
	var group errgroup.Group
	for _, m := range cluster.Masters() {
		group.Go(func() error {
			list, err := p.Client(m).ClientList(ctx).Result()
			if err != nil {
				return fmt.Errorf("look for another ballast with CLIENT LIST on %s: %w", m.Name, err)
			}
			for _, c := range parseClients(list) {
				if c.locks && c.idle < staleAfter {
					return &BusyError{Holder: c.holder}
				}
			}
			return nil
		})
	}
	return group.Wait()
}
