//go:build e2e

package e2e

import (
	"fmt"
	"testing"
	"time"
)

// BenchmarkMaintenance runs each command, and then its peer, on each database under a writing client.
// It needs a lab of three nodes with nothing else on it.
func BenchmarkMaintenance(b *testing.B) {
	user, client := onCluster(b)
	r := &rig{user, b, client}
	r.nodes()
	r.startThreeDatabases("type: OnDelete", "type: RollingUpdate")
	ballast := func(args ...string) {
		if result := awaitEnd(r.Start(append(args, "--yes")...)); result.Code != 0 {
			b.Fatal(result.Output())
		}
	}
	commands := []struct {
		name, only string
		run        func(set, primary, node string)
	}{
		{"ballast switchover", "", func(set, _, _ string) { ballast("switchover", set) }},
		{"patronictl switchover", "pg", func(_, primary, _ string) { r.run(primary, "patronictl", "switchover", "--force") }},
		{"ballast restart", "", func(set, _, _ string) { ballast("restart", set) }},
		{"kubectl rollout restart", "", func(set, _, _ string) {
			r.kubectl("rollout", "restart", set)
			r.kubectl("rollout", "status", set, "--timeout=5m")
		}},
		{"ballast drain", "", func(_, _, node string) {
			ballast("drain", "node/"+node, "--ignore-daemonsets", "--delete-emptydir-data")
		}},
		{"kubectl drain", "", func(_, _, node string) { r.kubectl("drain", node, "--ignore-daemonsets", "--delete-emptydir-data") }},
	}
	for b.Loop() {
		for _, command := range commands {
			for _, database := range threeDatabases {
				if command.only != "" && command.only != database {
					continue
				}
				primary, _ := r.members(database)
				node := r.pod(primary).Spec.NodeName
				record := r.underWrites([]string{database}, func() {
					command.run("sts/"+database, primary, node)
					r.kubectl("uncordon", node)
					r.awaitHealth()
				})[database]
				fmt.Printf("%-24s %-6s without writes %-6s lost %-4d changes of primary %d\n", command.name, database, record.LongestGap.Round(10*time.Millisecond), record.Lost, record.Changes)
			}
		}
	}
}
