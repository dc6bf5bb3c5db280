//go:build integration

package pool

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ballast-ops/ballast/controllers/driver/redis/topology"
	"github.com/ballast-ops/ballast/test/redistest"
	"github.com/ballast-ops/ballast/test/sandboxtest"
)

func survey(t *testing.T, credentials Credentials, address string) (*Pool, *topology.Cluster) {
	nodes := New(Fixed(credentials, address))
	t.Cleanup(nodes.Close)
	cluster, err := nodes.Survey(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	return nodes, cluster
}

func TestSurveyAndLock(t *testing.T) {
	redistest.Each(t, func(t *testing.T, flavor redistest.Flavor) {
		c := redistest.Start(t, redistest.Spec{Flavor: flavor, Slots: []int{16000, 384}, Keys: 100})
		login := Credentials{Password: redistest.Password}
		first, cluster := survey(t, login, c.Addresses()[0])
		if err := cluster.Settled(); err != nil || len(cluster.Members) != 2 || cluster.Keys() != 100 || cluster.Members[0].Persistence() != "none" {
			t.Fatalf("%v: %+v", err, cluster.Members)
		}
		if want, known := map[redistest.Flavor]topology.Atomic{redistest.Redis8: topology.RedisAtomic, redistest.Valkey: topology.ValkeyAtomic}[flavor]; known && cluster.Members[0].Atomic != want {
			t.Errorf("atomic = %v", cluster.Members[0].Atomic)
		}
		for _, wrong := range []Credentials{{}, {Password: "wrong"}} {
			if _, refused := survey(t, wrong, c.Addresses()[0]); !errors.Is(refused.Serving(), ErrAuth) {
				t.Errorf("with a wrong password: %v", refused.Serving())
			}
		}
		if text := fmt.Sprintf("%v %+v", login, Endpoint{Credentials: login}); strings.Contains(text, redistest.Password) {
			t.Errorf("the password prints: %s", text)
		}

		lock, err := first.Lock(t.Context(), cluster, "ann on\nbastion")
		c.Must(err)
		c.Must(lock.Check())
		second, same := survey(t, login, c.Addresses()[1])
		var busy *BusyError
		if _, err := second.Lock(t.Context(), same, "other"); !errors.As(err, &busy) || busy.Holder != "ann_on_bastion" || second.Unlocked(t.Context(), same) == nil {
			t.Fatalf("a second lock gives %v", err)
		}
		lock.Release()
		if lock.Check() == nil {
			t.Error("a released lock still holds")
		}
		lock, err = second.Lock(t.Context(), same, "other")
		c.Must(err)
		lock.Release()
	})
}

func TestSilentHolderIsCutOff(t *testing.T) {
	t.Parallel()
	c := redistest.Start(t, redistest.Spec{Flavor: redistest.Redis, Slots: []int{16384}})
	login := Credentials{Password: redistest.Password}
	frozen, cluster := survey(t, login, c.Addresses()[0])
	lock, err := frozen.Lock(t.Context(), cluster, "frozen")
	c.Must(err)
	defer lock.Release()
	lock.stop() // The heartbeats end and the connections stay, as over a link that froze.

	successor, same := survey(t, login, c.Addresses()[0])
	sandboxtest.Eventually(t, "the successor has the lock", func() error {
		taken, err := successor.Lock(t.Context(), same, "successor")
		if err == nil {
			t.Cleanup(taken.Release)
		}
		return err
	})
	if lock.Check() == nil {
		t.Error("both hold the lock")
	}
	if clients := c.Servers[0].Run("client", "list"); strings.Contains(clients, frozen.token) {
		t.Errorf("the old holder is still connected:\n%s", clients)
	}
}

func TestABatchBehindABlockedCommandIsAnsweredWhole(t *testing.T) {
	redistest.Each(t, func(t *testing.T, flavor redistest.Flavor) {
		c := redistest.Start(t, redistest.Spec{Flavor: flavor, Slots: []int{16384}})
		nodes, cluster := survey(t, Credentials{Password: redistest.Password}, c.Addresses()[0])
		ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
		defer cancel()
		batch := nodes.Client(cluster.Members[0]).Pipeline()
		batch.Do(ctx, "wait", 1, 100)
		var echoes []*redis.StringCmd
		text := func(i int) string { return strings.Repeat("*1\r\n$4\r\nping\r\n", i*i) }
		for i := range 100 {
			echoes = append(echoes, batch.Echo(ctx, text(i)))
		}
		_, err := batch.Exec(ctx)
		c.Must(err)
		for i, echo := range echoes {
			if echo.Val() != text(i) {
				t.Fatalf("argument %d arrived changed", i)
			}
		}
	})
}
