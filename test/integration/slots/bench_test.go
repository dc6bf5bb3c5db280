//go:build integration

package slots_test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ballast-ops/ballast/test/redistest"
)

// race is one row of the comparison with the vendor's own tool.
type race struct {
	name      string
	flavor    redistest.Flavor
	keys      int
	bigHashes int
	delay     time.Duration
	// cli has the flags that make the vendor's tool fastest, and ballast any that differ from its defaults.
	cli, ballast []string
}

var (
	pipelined = []string{"--cluster-pipeline", "1000"}
	races     = []race{
		{name: "redis", flavor: redistest.Redis, keys: 500_000, cli: pipelined},
		{name: "redis8", flavor: redistest.Redis8, keys: 500_000, cli: pipelined},
		{name: "valkey", flavor: redistest.Valkey, keys: 500_000, cli: []string{"--cluster-use-atomic-slot-migration"}},
		{name: "valkey-classic", flavor: redistest.Valkey, keys: 500_000, ballast: []string{"--method", "classic"}},
		{name: "redis-10ms", flavor: redistest.Redis, keys: 500_000, delay: 10 * time.Millisecond, cli: pipelined},
		{name: "redis-5M", flavor: redistest.Redis, keys: 5_000_000, cli: pipelined},
		{name: "redis8-5M", flavor: redistest.Redis8, keys: 5_000_000, cli: pipelined},
		{name: "redis-hashes", flavor: redistest.Redis, keys: 500_000, bigHashes: 3, cli: pipelined},
		{name: "redis8-hashes", flavor: redistest.Redis8, keys: 500_000, bigHashes: 3, cli: pipelined},
	}
)

// BenchmarkRebalance takes three masters to four, on a fresh cluster for each run, under one live
// client. It times whole processes, from their start to their exit. Run it with -benchtime 1x.
func BenchmarkRebalance(b *testing.B) {
	program := filepath.Join(b.TempDir(), "ballast")
	if output, err := exec.Command("go", "build", "-o", program, "../../..").CombinedOutput(); err != nil {
		b.Fatalf("%v: %s", err, output)
	}
	for _, r := range races {
		b.Run(r.name, func(b *testing.B) {
			for round := 1; round <= 3; round++ {
				b.Run(fmt.Sprintf("%d/cli", round), func(b *testing.B) {
					r.run(b, func(address string) *exec.Cmd {
						cli := strings.Replace(r.flavor.Program(b), "-server", "-cli", 1)
						return exec.Command(cli, append([]string{"--cluster", "rebalance", address, "--cluster-use-empty-masters"}, r.cli...)...)
					})
				})
				b.Run(fmt.Sprintf("%d/ballast", round), func(b *testing.B) {
					r.run(b, func(address string) *exec.Cmd {
						return exec.Command(program, append([]string{"rebalance", "redis://" + address, "--yes"}, r.ballast...)...)
					})
				})
			}
		})
	}
}

func (r race) run(b *testing.B, tool func(address string) *exec.Cmd) {
	cluster := redistest.Start(b, redistest.Spec{Flavor: r.flavor, Slots: []int{5461, 5462, 5461, 0}, Replicas: true, Keys: r.keys, NodeTimeout: 15 * time.Second})
	// The tools take slots from opposite ends of a range, so each end gets its hash.
	for i := range r.bigHashes {
		addBigHash(cluster, 5461*i+100)
		addBigHash(cluster, 5461*(i+1)-600)
	}
	address := cluster.Addresses()[0]
	if r.delay > 0 {
		address = cluster.Delayed(r.delay)
	}
	command := tool(address)
	command.Env = []string{"HOME=" + b.TempDir(), "REDISCLI_AUTH=" + redistest.Password}
	var output strings.Builder
	command.Stdout, command.Stderr = &output, &output
	client := startLiveClient(cluster.Client())

	b.ResetTimer()
	cluster.Must(command.Start())
	peak := watchMemory(command.Process.Pid)
	err := command.Wait()
	b.StopTimer()

	latencies, failures := client.stop()
	if err != nil {
		b.Fatalf("%v: %s", err, output.String())
	}
	cluster.AwaitAgreement()
	if counts := cluster.SlotCounts(); len(counts) != 4 || counts[0] < 4094 {
		b.Fatalf("the slots are %v", counts)
	}
	cluster.CheckKeys()
	client.check(b)
	slices.Sort(latencies)
	b.ReportMetric(latencies[len(latencies)*99/100].Seconds()*1000, "p99-ms")
	b.ReportMetric(latencies[len(latencies)-1].Seconds()*1000, "worst-ms")
	b.ReportMetric(float64(failures), "errors")
	b.ReportMetric(<-peak, "peak-MiB")
	if text, err := os.ReadFile("/proc/loadavg"); err == nil {
		load, _ := strconv.ParseFloat(strings.Fields(string(text))[0], 64)
		b.ReportMetric(load, "load")
	}
}

// addBigHash puts a hash of about 20 MB into a slot.
func addBigHash(cluster *redistest.Cluster, slot int) string {
	ctx, client := context.Background(), cluster.Client()
	master := cluster.Servers[slices.IndexFunc(cluster.Servers, func(s *redistest.Server) bool { return len(s.FilledSlots(slot, 1)) > 0 })]
	key := "{" + master.ClusterGetKeysInSlot(ctx, master.FilledSlots(slot, 1)[0], 1).Val()[0] + "}big"
	for first := 0; first < 200_000; first += 5000 {
		var fields []any
		for i := first; i < first+5000; i++ {
			fields = append(fields, "field:"+strconv.Itoa(i), redistest.Value(i)[60:])
		}
		cluster.Must(client.HSet(ctx, key, fields...).Err())
	}
	return key
}

// watchMemory samples a process's high-water mark until it is gone. The figure that
// wait reports would include this process's own, which the child had before its exec.
func watchMemory(pid int) <-chan float64 {
	peak := make(chan float64, 1)
	highWater := regexp.MustCompile(`VmHWM:\s*(\d+)`)
	go func() {
		for kib := 0.0; ; time.Sleep(20 * time.Millisecond) {
			status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
			match := highWater.FindSubmatch(status)
			if match == nil {
				peak <- kib / 1024
				return
			}
			kib, _ = strconv.ParseFloat(string(match[1]), 64)
		}
	}()
	return peak
}

// liveClient increments counters, one request at a time.
type liveClient struct {
	client    *redis.ClusterClient
	counts    [2000]int
	latencies []time.Duration
	failures  int
	cancel    context.CancelFunc
	done      chan struct{}
}

func counter(i int) string { return "counter:" + strconv.Itoa(i) }

func startLiveClient(client *redis.ClusterClient) *liveClient {
	ctx, cancel := context.WithCancel(context.Background())
	l := &liveClient{client: client, cancel: cancel, done: make(chan struct{})}
	for i := range 50 { // It has its connections before the clock starts.
		client.Get(ctx, counter(i))
	}
	go func() {
		defer close(l.done)
		for i := 0; ctx.Err() == nil; i = (i + 1) % len(l.counts) {
			start := time.Now()
			if client.Incr(context.Background(), counter(i)).Err() == nil {
				l.counts[i]++
			} else {
				l.failures++
			}
			l.latencies = append(l.latencies, time.Since(start))
		}
	}()
	return l
}

func (l *liveClient) stop() ([]time.Duration, int) {
	l.cancel()
	<-l.done
	return l.latencies, l.failures
}

func (l *liveClient) check(b *testing.B) {
	for i, want := range l.counts {
		if got, _ := l.client.Get(context.Background(), counter(i)).Int(); got != want {
			b.Fatalf("%s is %d after %d acknowledged increments", counter(i), got, want)
		}
	}
}
