//go:build e2e

package e2e

import (
	"bufio"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/ballast-ops/ballast/test/harness"
	"github.com/ballast-ops/ballast/test/redistest"
)

// writersManifest is a DaemonSet, so that no drain ends the clients.
const writersManifest = `
{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: writer}, spec: {selector: {matchLabels: {app: writer}}, template: {metadata: {labels: {app: writer}}, spec: {
  terminationGracePeriodSeconds: 1, volumes: [{name: program, hostPath: {path: %q, type: File}}],
  containers: [{name: main, image: "busybox:1.36", args: [sleep, "99999"], env: [{name: CARTS_PASSWORD, value: %q}], volumeMounts: [{name: program, mountPath: /writer}]}]}}}}
---
{apiVersion: v1, kind: Service, metadata: {name: pg-members}, spec: {clusterIP: None, selector: {cluster-name: pg}, ports: [{port: 5432}]}}
---
{apiVersion: v1, kind: Service, metadata: {name: carts-members}, spec: {clusterIP: None, selector: {ballast.ops/redis: carts}, ports: [{port: 6379}]}}
`

// written is what a client of ./writer saw.
type written struct {
	Acknowledged, Lost, Changes int
	LongestGap                  time.Duration
	GapErrors                   []string
}

func (r *rig) installWriters() {
	r.t.Helper()
	program := filepath.Join(r.Home, "writer")
	build := exec.Command("go", "build", "-o", program, "./writer")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if out, err := build.CombinedOutput(); err != nil {
		r.t.Fatalf("%v: %s", err, out)
	}
	r.kubectl("apply", "-f", r.Write("writers.yaml", fmt.Sprintf(writersManifest, program, redistest.Password)))
	r.kubectl("rollout", "status", "daemonset/writer", "--timeout=2m")
}

// underWrites does some work while a client writes to each of the databases.
func (r *rig) underWrites(databases []string, work func()) (records map[string]written) {
	r.t.Helper()
	writer := exec.CommandContext(r.t.Context(), "kubectl", append([]string{"--kubeconfig", r.Kubeconfig, "-n", r.Namespace, "exec", "-i", "daemonset/writer", "--", "/writer"}, databases...)...)
	input, output := harness.OK(writer.StdinPipe())(r.t), bufio.NewReader(harness.OK(writer.StdoutPipe())(r.t))
	writer.Stderr = r.t.Output()
	if err := writer.Start(); err != nil {
		r.t.Fatal(err)
	}
	harness.OK(output.ReadString('\n'))(r.t)
	work()
	_ = input.Close()
	if err := json.NewDecoder(output).Decode(&records); err != nil || writer.Wait() != nil {
		r.t.Fatal("the writer gave no report: ", err)
	}
	return records
}

// losesNothing also fails unless each database had that many changes of primary, if that is not negative.
func (r *rig) losesNothing(changes int, databases []string, work func()) {
	r.t.Helper()
	for name, record := range r.underWrites(databases, work) {
		r.t.Logf("%s: %+v", name, record)
		if record.Lost > 0 || changes >= 0 && record.Changes != changes {
			r.t.Errorf("%s lost %d writes, with %d changes of primary", name, record.Lost, record.Changes)
		}
	}
}
