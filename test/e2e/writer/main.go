// Command writer runs in a pod. It writes to each database 20 times a second until its input ends,
// and then reports which acknowledged writes are gone.
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
)

// client stays connected until a write fails, and then asks again who leads.
type client interface {
	// write names the primary that acknowledged it.
	write(ctx context.Context, key string) (primary string, err error)
	has(ctx context.Context, key string) (bool, error)
}

// record is what one client saw.
type record struct {
	Acknowledged, Lost, Changes int
	LongestGap                  time.Duration
	// GapErrors are those of the longest gap, each with its time.
	GapErrors []string
}

func main() {
	clients := map[string]client{"pg": &postgres{}, "etcd": &etcd{}, "queue": &sentinel{}, "carts": &cluster{}}
	redis.SetLogger(&logging.VoidLogger{})
	ctx, stop := context.WithCancel(context.Background())
	var started, ended sync.WaitGroup
	records := map[string]*record{}
	for _, name := range os.Args[1:] {
		r := &record{}
		records[name] = r
		started.Add(1)
		ended.Go(func() { r.verify(clients[name], r.writeUntil(ctx, clients[name], sync.OnceFunc(started.Done))) })
	}
	started.Wait()
	fmt.Println("writing")
	_, _ = io.Copy(io.Discard, os.Stdin)
	stop()
	ended.Wait()
	if err := json.NewEncoder(os.Stdout).Encode(records); err != nil {
		log.Fatal(err)
	}
}

// writeUntil ends on a write that was acknowledged, so that the last gap is whole.
func (r *record) writeUntil(stop context.Context, c client, started func()) (keys []string) {
	var last time.Time
	var failures []string
	leader, pace := "", time.NewTicker(50*time.Millisecond)
	for now := range pace.C {
		key := fmt.Sprint("w", now.UnixNano())
		ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
		primary, err := c.write(ctx, key)
		cancel()
		if err != nil {
			if len(failures) == 0 || !strings.HasSuffix(failures[len(failures)-1], err.Error()) {
				failures = append(failures, time.Now().UTC().Format("15:04:05.0 ")+err.Error())
			}
			continue
		}
		if len(keys) > 0 {
			if gap := time.Since(last); gap > r.LongestGap {
				r.LongestGap, r.GapErrors = gap, failures
			}
			if primary != leader {
				r.Changes++
			}
		}
		keys, last, leader, failures = append(keys, key), time.Now(), primary, nil
		if started(); stop.Err() != nil {
			break
		}
	}
	return keys
}

func (r *record) verify(c client, keys []string) {
	r.Acknowledged = len(keys)
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Minute)
	defer cancel()
	for _, key := range keys {
		found, err := c.has(ctx, key)
		for ; err != nil; found, err = c.has(ctx, key) {
			if ctx.Err() != nil {
				log.Fatalf("cannot read %s back from %T: %v", key, c, err)
			}
		}
		if !found {
			r.Lost++
		}
	}
}
