package redistest

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

// History is a Ledger for a cluster whose nodes fail. Its clients set strings, add hash fields,
// count and delete, and never send a command twice. A write is confirmed only once a replica has
// it, since any other may be lost in a failover, whether or not slots are moving.
type History struct {
	cluster *Cluster
	stop    context.CancelFunc
	running sync.WaitGroup
	clients []*historian
}

// historian owns its keys, so it knows what each may hold.
type historian struct {
	nodes  map[string]*redis.Client
	owners map[int64]string
	keys   []*record
	// confirmed and unsure count writes.
	confirmed, unsure int
}

type keyKind int

const (
	stringKey keyKind = iota
	hashKey
	counterKey
)

type record struct {
	name string
	slot int64
	kind keyKind
	// A string has one of values, where "" is absent.
	values []string
	// A counter is from least to most.
	least, most int64
	// A hash has every field of sure, and none but those and of maybe.
	sure, maybe []string
}

// Anomaly is a key that holds what no order of its writes explains.
type Anomaly struct {
	Slot int
	Text string
}

const historians, keysPerHistorian = 4, 1500

// StartHistory writes each key once, then runs its clients until Check.
func (c *Cluster) StartHistory(seed uint64) *History {
	ctx, stop := context.WithCancel(context.Background())
	h := &History{cluster: c, stop: stop}
	c.t.Cleanup(h.Stop)
	fill, slots := c.Client().Pipeline(), c.Servers[0].Pipeline()
	var replies []*redis.IntCmd
	for i := range historians {
		client := &historian{nodes: map[string]*redis.Client{}, owners: map[int64]string{}}
		for _, s := range c.Servers {
			node := redis.NewClient(&redis.Options{Addr: s.Address(), Password: Password, Protocol: 2, MaxRetries: -1, DialerRetries: 1, ReadTimeout: time.Second, DialTimeout: time.Second})
			c.t.Cleanup(func() { _ = node.Close() })
			client.nodes[s.Address()] = node
		}
		for k := range keysPerHistorian {
			key := &record{name: fmt.Sprintf("history:%d:%d", i, k), kind: keyKind(k % 3), values: []string{""}}
			fill.Do(ctx, key.change("first")...)
			key.changed("first", true)
			client.keys, replies = append(client.keys, key), append(replies, slots.ClusterKeySlot(ctx, key.name))
		}
		h.clients = append(h.clients, client)
	}
	_, fillErr := fill.Exec(ctx)
	_, slotsErr := slots.Exec(ctx)
	c.Must(errors.Join(fillErr, slotsErr))
	for i, client := range h.clients {
		for k, key := range client.keys {
			key.slot = replies[i*keysPerHistorian+k].Val()
		}
		random := rand.New(rand.NewPCG(seed, uint64(i)))
		h.running.Go(func() {
			for n := 0; ctx.Err() == nil; n++ {
				client.write(client.keys[random.IntN(len(client.keys))], random.IntN(4) == 0, strconv.Itoa(n))
			}
		})
	}
	return h
}

func (r *record) change(value string) []any {
	switch r.kind {
	case hashKey:
		return []any{"hset", r.name, value, 1}
	case counterKey:
		return []any{"incr", r.name}
	}
	return []any{"set", r.name, value}
}

func (r *record) changed(value string, confirmed bool) {
	r.values, r.maybe, r.most = append(r.values, value), append(r.maybe, value), r.most+1
	if confirmed {
		r.values, r.sure, r.least = []string{value}, append(r.sure, value), r.least+1
	}
}

func (r *record) deleted(confirmed bool) {
	r.values, r.sure, r.least = append(r.values, ""), nil, 0
	if confirmed {
		r.values, r.maybe, r.most = []string{""}, nil, 0
	}
}

func (h *historian) write(key *record, remove bool, value string) {
	command := key.change(value)
	if remove {
		command = []any{"del", key.name}
	}
	sent, confirmed := h.send(key.slot, command)
	switch {
	case !sent:
		time.Sleep(5 * time.Millisecond) // The cluster is down.
		return
	case remove:
		key.deleted(confirmed)
	default:
		key.changed(value, confirmed)
	}
	if confirmed {
		h.confirmed++
	} else {
		h.unsure++
	}
}

// send follows redirections. sent is false only if no node can have run the command.
func (h *historian) send(slot int64, command []any) (sent, confirmed bool) {
	ctx, address, asking := context.Background(), h.owners[slot], false
	for known := range h.nodes {
		if address == "" {
			address = known
		}
	}
	for range 6 {
		batch := h.nodes[address].Pipeline()
		if asking {
			batch.Do(ctx, "asking")
		}
		reply, copies := batch.Do(ctx, command...), batch.Do(ctx, "wait", 1, 100)
		_, _ = batch.Exec(ctx) // Each reply carries its own error.
		var refusal redis.Error
		if !errors.As(reply.Err(), &refusal) {
			if reply.Err() != nil {
				delete(h.owners, slot)
			}
			replicas, _ := copies.Int()
			return reply.Err() == nil || !strings.Contains(reply.Err().Error(), "connection refused"), reply.Err() == nil && replicas > 0
		}
		words := strings.Fields(refusal.Error())
		if words[0] != "MOVED" && words[0] != "ASK" || h.nodes[words[2]] == nil {
			break
		}
		address, asking = words[2], words[0] == "ASK"
		if !asking {
			h.owners[slot] = address
		}
	}
	delete(h.owners, slot)
	return false, false
}

// Stop ends the clients.
func (h *History) Stop() {
	h.stop()
	h.running.Wait()
}

// Check stops the clients and reads their keys back.
func (h *History) Check() (anomalies []Anomaly, confirmed, unsure int) {
	h.Stop()
	ctx, client := context.Background(), h.cluster.Client()
	for _, historian := range h.clients {
		confirmed, unsure = confirmed+historian.confirmed, unsure+historian.unsure
		batch := client.Pipeline()
		for _, key := range historian.keys {
			if key.kind == hashKey {
				batch.HKeys(ctx, key.name)
			} else {
				batch.Get(ctx, key.name)
			}
		}
		replies, _ := batch.Exec(ctx) // Each reply carries its own error.
		for i, key := range historian.keys {
			if err := replies[i].Err(); !errors.Is(err, redis.Nil) {
				h.cluster.Must(err)
			}
			if text := key.explain(replies[i]); text != "" {
				anomalies = append(anomalies, Anomaly{int(key.slot), key.name + " " + text})
			}
		}
	}
	return anomalies, confirmed, unsure
}

// explain returns what is wrong with a key's value, or "".
func (r *record) explain(reply redis.Cmder) string {
	if r.kind == hashKey {
		fields := reply.(*redis.StringSliceCmd).Val()
		if slices.ContainsFunc(r.sure, func(f string) bool { return !slices.Contains(fields, f) }) || slices.ContainsFunc(fields, func(f string) bool { return !slices.Contains(r.maybe, f) }) {
			return fmt.Sprintf("has the fields %q, not from %q to %q", fields, r.sure, r.maybe)
		}
		return ""
	}
	value := reply.(*redis.StringCmd).Val()
	if count, _ := strconv.ParseInt(value, 10, 64); r.kind == counterKey && (count < r.least || count > r.most) {
		return fmt.Sprintf("counts %d, not from %d to %d", count, r.least, r.most)
	}
	if r.kind == stringKey && !slices.Contains(r.values, value) {
		return fmt.Sprintf("is %q, not one of %q", value, r.values)
	}
	return ""
}
