//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"math"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/samber/lo"

	"github.com/ballast-ops/ballast/controllers/incident"
	"github.com/ballast-ops/ballast/test/harness"
)

// The outages must last long enough to be told from noise, and a drain runs alone.
func TestAReportFromAFreshStateFolderMatchesTheClients(t *testing.T) {
	r := newRig(t)
	r.nodes()
	r.startThreeDatabases()
	headless, began := r.Headless(), time.Now()
	outagesOf := func(database string, work func()) {
		since := time.Now()
		client := r.underWrites([]string{database}, func() { work(); r.awaitHealth() })[database].LongestGap.Seconds()
		// The --no-ui sees the end of an outage, and stores it, a moment after the client.
		r.eventually("a report that matches the client", func() error {
			var report incident.Report
			fresh := harness.NewUser(t, r.Kubeconfig, r.Namespace)
			if err := json.Unmarshal([]byte(fresh.Must("report", database, "--since", since.Format(time.RFC3339Nano), "-o", "json").Stdout), &report); err != nil {
				t.Fatal(err)
			}
			recorded := lo.SumBy(report.Outages, func(o incident.Outage) float64 { return lo.FromPtrOr(o.Seconds, math.Inf(1)) })
			t.Logf("%s: the client saw %.1f s, and the report has %.1f s", database, client, recorded)
			return lo.Ternary(math.Abs(recorded-client) <= 2, nil, fmt.Errorf("its outages are %+v", report.Outages))
		})
	}
	outagesOf("pg", func() { r.drill(0, "sts/pg") })
	outagesOf("queue", func() {
		full, _ := r.members("queue")
		r.run(full, "redis-cli", "config", "set", "maxmemory", "1")
		r.awaitFinding(1, "writes-refused", "out of memory")
		r.run(full, "sh", "-c", "sleep 4; redis-cli config set maxmemory 0")
	})
	primary, _ := r.members("pg")
	node := "node/" + r.pod(primary).Spec.NodeName
	outagesOf("pg", func() {
		r.drain(r.User, node, []string{"drain", node, "--ignore-daemonsets", "--delete-emptydir-data", "--yes"}, false)
	})
	headless.Signal(syscall.SIGTERM)
	headless.Wait()
	report := harness.NewUser(t, r.Kubeconfig, r.Namespace).Must("report", "--since", began.Format(time.RFC3339Nano)).Stdout
	t.Log(report)
	for _, want := range []string{"asked: drain " + node, "cordoned, with a pod of pg", "evicted from", "container postgres restarted", "writes-refused"} {
		if !strings.Contains(report, want) {
			t.Errorf("the report lacks %q", want)
		}
	}
}
