package scene

import (
	"context"
	"math"
	"math/rand/v2"
	"strconv"
	"time"

	"github.com/ballast-ops/ballast/internal/sandbox/workload"
	"github.com/ballast-ops/ballast/internal/worker"
)

const (
	cartCount       = 100_000
	sessionLifetime = 20 * time.Second
)

// shop reads carts and opens sessions that expire, so that key counts rise and
// fall. It never changes a cart.
func shop(ctx context.Context, carts *workload.RedisCluster) {
	for start := time.Now(); worker.Sleep(ctx, 500*time.Millisecond) == nil; {
		// Errors are expected while a master is failed; the next round looks the pods up again.
		_ = shopUntilError(ctx, carts, start)
	}
}

func shopUntilError(ctx context.Context, carts *workload.RedisCluster, start time.Time) error {
	client, err := carts.Dial(ctx)
	if err != nil {
		return err
	}
	defer func() { _ = client.Close() }()
	defer context.AfterFunc(ctx, func() { _ = client.Close() })() // Ends a read from a stuck server.
	for worker.Sleep(ctx, 200*time.Millisecond) == nil {
		batch := client.Pipeline()
		for range 40 + int(35*math.Sin(time.Since(start).Seconds()/10)) {
			batch.Set(ctx, "session:"+strconv.FormatUint(rand.Uint64(), 36), "open", sessionLifetime)
			batch.Exists(ctx, workload.Key(rand.IntN(cartCount)))
		}
		if _, err := batch.Exec(ctx); err != nil {
			return err
		}
	}
	return nil
}
