package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/redis/go-redis/v9"
)

// dialTimeout is short, since the address of a deleted pod stays silent.
const dialTimeout = 300 * time.Millisecond

var dialer = net.Dialer{Timeout: dialTimeout}

type postgres struct{ conn *pgconn.PgConn }

func (p *postgres) query(ctx context.Context, sql string) (rows [][][]byte, err error) {
	if p.conn == nil {
		config, err := pgconn.ParseConfig("host=pg-members user=postgres password=lab-postgres sslmode=disable target_session_attrs=read-write")
		if err != nil {
			return nil, err
		}
		config.DialFunc = dialer.DialContext
		if p.conn, err = pgconn.ConnectConfig(ctx, config); err != nil {
			return nil, err
		}
	}
	results, err := p.conn.Exec(ctx, sql).ReadAll()
	if err != nil {
		_ = p.conn.Close(ctx)
		p.conn = nil
		return nil, err
	}
	return results[len(results)-1].Rows, nil
}

// write names the primary by its timeline.
func (p *postgres) write(ctx context.Context, key string) (string, error) {
	rows, err := p.query(ctx, "create table if not exists written (key text primary key); insert into written values ('"+key+"') returning left(pg_walfile_name(pg_current_wal_lsn()), 8)")
	if err != nil {
		return "", err
	}
	return string(rows[0][0]), nil
}

func (p *postgres) has(ctx context.Context, key string) (bool, error) {
	rows, err := p.query(ctx, "select 1 from written where key = '"+key+"'")
	return len(rows) > 0, err
}

type etcd struct{ member int }

type etcdReply struct {
	Header struct {
		Term string `json:"raft_term"`
	}
	Count string
}

var etcdClient = &http.Client{Transport: &http.Transport{DialContext: dialer.DialContext}}

func (e *etcd) call(ctx context.Context, method, key string) (reply etcdReply, err error) {
	defer func() {
		if err != nil {
			e.member = (e.member + 1) % 3
		}
	}()
	body, _ := json.Marshal(map[string][]byte{"key": []byte(key)})
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, fmt.Sprintf("http://etcd-%d.etcd:2379/v3/kv/%s", e.member, method), bytes.NewReader(body))
	if err != nil {
		return reply, err
	}
	response, err := etcdClient.Do(request)
	if err != nil {
		return reply, err
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		return reply, errors.New(response.Status)
	}
	err = json.NewDecoder(response.Body).Decode(&reply)
	return reply, err
}

// write names the leader by its term.
func (e *etcd) write(ctx context.Context, key string) (string, error) {
	reply, err := e.call(ctx, "put", key)
	return reply.Header.Term, err
}

func (e *etcd) has(ctx context.Context, key string) (bool, error) {
	reply, err := e.call(ctx, "range", key)
	return reply.Count == "1", err
}

type sentinel struct {
	primary string
	conn    *redis.Client
}

func redisOptions(address string) *redis.Options {
	return &redis.Options{Addr: address, Password: "lab-queue", Dialer: dialer.DialContext, DialerRetries: 1, MaxRetries: -1, Protocol: 2, ContextTimeoutEnabled: true}
}

func (s *sentinel) do(ctx context.Context, args ...any) (any, error) {
	if s.conn == nil {
		asked := redis.NewSentinelClient(redisOptions(fmt.Sprintf("queue-%d.queue:26379", rand.IntN(3))))
		defer func() { _ = asked.Close() }()
		address, err := asked.GetMasterAddrByName(ctx, "main").Result()
		if err != nil {
			return nil, err
		}
		s.primary, s.conn = address[0], redis.NewClient(redisOptions(net.JoinHostPort(address[0], address[1])))
	}
	reply, err := s.conn.Do(ctx, args...).Result()
	if err != nil {
		_ = s.conn.Close()
		s.conn = nil
	}
	return reply, err
}

func (s *sentinel) write(ctx context.Context, key string) (string, error) {
	_, err := s.do(ctx, "set", key, 1)
	return s.primary, err
}

// has uses a write, which a former primary would refuse once it follows.
func (s *sentinel) has(ctx context.Context, key string) (bool, error) {
	reply, err := s.do(ctx, "expire", key, 86400)
	return reply == int64(1), err
}

type cluster struct{ conn *redis.ClusterClient }

func (c *cluster) do(ctx context.Context, args ...any) (any, error) {
	if c.conn == nil {
		c.conn = redis.NewClusterClient(&redis.ClusterOptions{
			Addrs: []string{"carts-members:6379"}, Password: os.Getenv("CARTS_PASSWORD"), Dialer: dialer.DialContext, DialerRetries: 1, Protocol: 2, ContextTimeoutEnabled: true,
		})
	}
	reply, err := c.conn.Do(ctx, args...).Result()
	if err != nil {
		_ = c.conn.Close()
		c.conn = nil
	}
	return reply, err
}

// write names no primary, since there is one for each shard.
func (c *cluster) write(ctx context.Context, key string) (string, error) {
	_, err := c.do(ctx, "set", key, 1)
	return "", err
}

func (c *cluster) has(ctx context.Context, key string) (bool, error) {
	reply, err := c.do(ctx, "exists", key)
	return reply == int64(1), err
}
