//go:build e2e

package e2e

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"

	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/internal/worker"
	"github.com/ballast-ops/ballast/test/harness"
	"github.com/ballast-ops/ballast/test/sandboxtest"
)

// startDatabase runs one of the lab's databases in the rig's namespace. edits are pairs of old and new text.
func (r *rig) startDatabase(file string, edits ...string) {
	r.t.Helper()
	// A process that is not the first of its namespace can be stopped from inside the pod.
	edits = append(edits, "      containers:", "      shareProcessNamespace: true\n      containers:")
	manifest := strings.NewReplacer(edits...).Replace(string(harness.OK(os.ReadFile("../../hack/lab/databases/" + file + ".yaml"))(r.t)))
	r.kubectl("apply", "-f", r.Write(file+".yaml", manifest))
}

func (r *rig) findings(args ...string) (findings []state.Finding, result harness.Result) {
	r.t.Helper()
	var document struct{ Items []state.Finding }
	result = r.Run(append([]string{"check", "-o", "json"}, args...)...)
	if err := json.Unmarshal([]byte(result.Stdout), &document); err != nil {
		r.t.Fatal(result.Output())
	}
	return document.Items, result
}

// awaitFinding waits until `check` ends with a code, and has a finding whose evidence or detail holds text.
func (r *rig) awaitFinding(code int, check, text string, args ...string) (found state.Finding) {
	r.t.Helper()
	r.eventually(check+": "+text, func() error {
		findings, result := r.findings(args...)
		var ok bool
		found, ok = lo.Find(findings, func(f state.Finding) bool {
			return f.Check == check && strings.Contains(f.Evidence+" "+f.Detail, text) && (code != 1 || f.Severity == state.Problem)
		})
		return lo.Ternary(ok && result.Code == code, nil, errors.New(result.Output()))
	})
	r.t.Logf("%s %s: %s (fix: %s)", found.Severity, found.Check, found.Summary(), found.Fix)
	return found
}

// eventually is slower than sandboxtest.Eventually, since each try is a process.
func (r *rig) eventually(what string, try func() error) {
	r.t.Helper()
	ctx, cancel := context.WithTimeout(r.t.Context(), 3*time.Minute)
	defer cancel()
	for err := try(); err != nil; err = try() {
		if worker.Sleep(ctx, 700*time.Millisecond) != nil {
			r.t.Fatalf("waiting for %s: %v", what, err)
		}
	}
}

// awaitHealth waits until `check` exits 0, with no warning but those about placement.
func (r *rig) awaitHealth() {
	r.t.Helper()
	r.eventually("full health", func() error {
		findings, result := r.findings()
		placement := func(f state.Finding) bool { return strings.HasPrefix(f.Check, "same-") }
		return lo.Ternary(result.Code == 0 && lo.EveryBy(findings, placement) && strings.Contains(result.Stdout, `"answer": "yes"`), nil, errors.New(result.Output()))
	})
}

// runFix runs a finding's fix as a user would paste it.
func (r *rig) runFix(fix string) {
	r.t.Helper()
	if parts := strings.Split(fix, "`"); len(parts) > 2 {
		fix = parts[len(parts)-2]
	}
	shell := exec.Command("sh", "-ec", fix)
	shell.Stdin = strings.NewReader("lab-postgres\n") // for a fix that asks for the password
	shell.Env = append(os.Environ(), "KUBECONFIG="+r.Kubeconfig)
	if out, err := shell.CombinedOutput(); err != nil {
		r.t.Fatalf("%s: %v: %s", fix, err, out)
	}
}

// members gives a workload's primary and its replicas.
func (r *rig) members(workload string) (primary string, replicas []string) {
	r.t.Helper()
	for _, role := range harness.Get[state.Role](r.User, "roles") {
		if role.Workload == workload && role.Primary {
			primary = role.Pod
		} else if role.Workload == workload {
			replicas = append(replicas, role.Pod)
		}
	}
	return primary, replicas
}

func (r *rig) sql(pod string, statements ...string) string {
	r.t.Helper()
	command := []string{"sh", "-c", `PGPASSWORD=$PATRONI_SUPERUSER_PASSWORD psql -h localhost -U postgres -Atq -v ON_ERROR_STOP=1 "$@"`, "psql"}
	for _, statement := range statements {
		command = append(command, "-c", statement)
	}
	return strings.TrimSpace(r.run(pod, command...))
}

func (r *rig) stopStreaming(primary string) {
	r.t.Helper()
	r.sql(primary, "set synchronous_commit = local", "alter role replicator nologin", "select pg_terminate_backend(pid) from pg_stat_replication")
}

func (r *rig) expectPassed(report state.DrillReport, workload string) {
	r.t.Helper()
	primary, _ := r.members(workload)
	if !report.Passed || report.NewPrimary != primary || !report.Compared || report.OutageSeconds == nil || *report.HealthySeconds < *report.FailoverSeconds {
		r.t.Errorf("with %s leading: %+v", primary, report)
	}
}

func TestEachFaultOfPatroniIsNamed(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.startDatabase("patroni")
	r.awaitHealth()
	primary, replicas := r.members("pg")
	r.Expect(0, "streaming", "get", "roles")

	r.stopStreaming(primary)
	r.awaitFinding(1, "replica-not-in-sync", "is not streaming")
	r.Expect(2, "no replica that could take over without loss", "drill", "sts/pg", "--yes")
	install(t, r.User)
	r.Expect(2, "--accept-loss", "apply", "--yes", "-f", r.experiment("PodChaos", "kill", "action: pod-kill, "+r.only(primary)))
	r.sql(primary, "alter role replicator login")
	r.awaitHealth()

	signal := func(name string) {
		r.run(primary, "sh", "-c", "kill -"+name+" $(head -1 /data/postgres/postmaster.pid)")
	}
	signal("STOP")
	r.awaitFinding(1, "member-down", "is Ready, but PostgreSQL takes connections but does not answer")
	r.Expect(2, primary+" is NoAnswer", "drill", "pg", "--yes")
	signal("CONT")
	r.awaitHealth()

	r.run(primary, "patronictl", "pause")
	fix := r.awaitFinding(1, "no-failover", "Patroni is paused").Fix
	r.Expect(2, "Patroni is paused", "drill", "sts/pg", "--yes")
	r.runFix(fix)
	r.awaitHealth()

	r.sql(replicas[0], "select pg_wal_replay_pause()")
	r.runFix(r.awaitFinding(1, "replica-not-in-sync", replicas[0]+" has its replay paused").Fix)
	r.awaitHealth()

	r.run(primary, "patronictl", "edit-config", "--force", "-q", "-s", "synchronous_mode=true", "-s", "synchronous_mode_strict=true", "-p", "max_connections=120")
	r.awaitFinding(0, "pending-restart", "pg-0, pg-1, pg-2")
	r.eventually("a synchronous standby", func() error {
		return lo.Ternary(strings.Contains(r.Must("get", "roles").Stdout, "streaming, sync"), nil, errors.New("there is none"))
	})
	r.stopStreaming(primary)
	r.awaitFinding(1, "writes-refused", "no synchronous standby")
	r.sql(primary, "set synchronous_commit = local", "alter role replicator login")
	r.awaitFinding(0, "pending-restart", "")
}

func TestPatroniIsReadFromItsAnnotationsWherePortForwardIsForbidden(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.startDatabase("patroni")
	r.awaitHealth()
	primary, _ := r.members("pg")
	r.kubectl("create", "serviceaccount", "viewer")
	r.kubectl("create", "role", "viewer", "--verb=get,list,watch", "--resource=pods,statefulsets")
	r.kubectl("create", "rolebinding", "viewer", "--role=viewer", "--serviceaccount="+r.Namespace+":viewer")
	viewer := &rig{harness.NewUser(t, r.kubeconfigOf(r.Namespace, "viewer"), r.Namespace), t, r.client}
	viewer.awaitFinding(3, "database-unread", "only the annotation")
	r.stopStreaming(primary)
	r.sql(primary, "create table filler as select generate_series(1, 600000)")
	viewer.awaitFinding(1, "replica-not-in-sync", "MiB behind "+primary)
}

func TestADrillOnPatroniPassesOnlyWithNothingLost(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.startDatabase("patroni")
	r.awaitHealth()
	r.expectPassed(r.drill(0, "sts/pg"), "pg")
	r.awaitHealth()
	r.Expect(0, `"outageSeconds"`, "get", "operations", "-o", "json")

	primary, _ := r.members("pg")
	r.stopStreaming(primary)
	r.sql(primary, "create table confirmed as select generate_series(1, 62)")
	if report := r.drill(1, "sts/pg", "--accept-loss"); report.Behind == 0 || !strings.Contains(report.Verdict, "that "+primary+" had confirmed") {
		t.Errorf("got %+v", report)
	}
}

func TestEachFaultOfSentinelAndRedisIsNamed(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.startDatabase("sentinel")
	r.awaitHealth()
	primary, replicas := r.members("queue")
	cli := func(pod string, args ...string) { r.run(pod, append([]string{"redis-cli"}, args...)...) }

	cli(primary, "config", "set", "maxmemory", "3mb")
	r.run(primary, "sh", "-c", `i=0; until head -c 50000 /dev/zero | redis-cli -x set k$i | grep -q OOM; do i=$((i+1)); done`)
	r.runFix(r.awaitFinding(1, "writes-refused", "is out of memory").Fix)
	r.awaitHealth()
	cli(primary, "config", "set", "maxmemory", "0")

	for _, replica := range replicas {
		cli(replica, "config", "set", "masterauth", "wrong")
		cli(replica, "client", "kill", "type", "master")
	}
	r.awaitFinding(1, "replica-not-in-sync", "no other replica could take over")
	r.Expect(2, "no replica that could take over without loss", "drill", "sts/queue", "--yes")
	cli(primary, "config", "set", "min-replicas-to-write", "1")
	r.awaitFinding(1, "writes-refused", "NOREPLICAS")
	for _, replica := range replicas {
		cli(replica, "config", "set", "masterauth", "lab-queue")
	}
	r.awaitHealth()

	for _, priority := range []string{"0", "100"} {
		for _, replica := range replicas {
			cli(replica, "config", "set", "replica-priority", priority)
		}
		if priority == "0" {
			r.awaitFinding(1, "no-failover", "replica-priority")
			r.Expect(2, "replica-priority 0", "drill", "sts/queue", "--yes")
		}
	}
	r.awaitHealth()

	all := append([]string{primary}, replicas...)
	for i, want := range []string{"", "a failover needs 2 Sentinels, and 1 could vote", "no Sentinel monitors its primary"} {
		cli(all[i], "-p", "26379", "sentinel", "remove", "main")
		if want == "" {
			r.awaitFinding(0, "sentinel-idle", all[i])
			continue
		}
		r.awaitFinding(1, "no-failover", want)
		r.Expect(2, want, "drill", "sts/queue", "--yes")
	}
	for _, pod := range all {
		cli(pod, "-p", "26379", "sentinel", "monitor", "main", primary+".queue", "6379", "2")
		cli(pod, "-p", "26379", "sentinel", "set", "main", "auth-pass", "lab-queue", "down-after-milliseconds", "3000", "failover-timeout", "10000")
	}
	r.awaitHealth()
	r.expectPassed(r.drill(0, "sts/queue", "--writes"), "queue")
	r.awaitHealth()
}

// Sentinels under a Deployment get a new id each time, and never forget an old one.
func TestDeadVotersKeepSentinelsFromAFailover(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	sandboxtest.StatefulSet(t, r.client, r.Namespace, "kv", sandboxtest.StatefulSetSpec{Replicas: 2, Mutate: func(set *appsv1.StatefulSet) {
		set.Spec.Template.Spec.Containers[0].Image = "redis:7.0"
		set.Spec.Template.Spec.Containers[0].Args = strings.Fields("--protected-mode no --repl-diskless-sync-delay 0 --appendonly yes")
	}})
	r.run("kv-1", "redis-cli", "replicaof", r.pod("kv-0").Status.PodIP, "6379")
	r.kubectl("apply", "-f", r.Write("sentinels.yaml", `{apiVersion: apps/v1, kind: Deployment, metadata: {name: sentinel}, spec: {replicas: 3, selector: {matchLabels: {app: s}},
  template: {metadata: {labels: {app: s}}, spec: {terminationGracePeriodSeconds: 1, containers: [{name: sentinel, image: "redis:7.0", ports: [{containerPort: 26379}], command: [sh, -c,
  "printf 'protected-mode no\nsentinel monitor main `+r.pod("kv-0").Status.PodIP+` 6379 2\nsentinel down-after-milliseconds main 2000\n' >/tmp/s.conf; exec redis-server /tmp/s.conf --sentinel"]}]}}}}`))
	knows := func(voters int) {
		r.eventually("the Sentinels to meet", func() error {
			all := harness.Get[state.RedisCluster](r.User, "redis")[0].Sentinels
			met := all != nil && len(all.Members) == 3 && lo.EveryBy(all.Members, func(s state.RedisSentinel) bool { return s.Voters >= voters })
			return lo.Ternary(met, nil, fmt.Errorf("%+v", all))
		})
	}
	knows(3)
	r.awaitHealth()
	// Each Sentinel that stays, or is new, meets one more that then goes.
	r.kubectl("scale", "deployment/sentinel", "--replicas=7")
	r.eventually("seven Sentinels", func() error {
		all := harness.Get[state.RedisCluster](r.User, "redis")[0].Sentinels.Members
		return lo.Ternary(lo.EveryBy(all, func(s state.RedisSentinel) bool { return s.Voters == 7 }), nil, fmt.Errorf("%+v", all))
	})
	r.kubectl("scale", "deployment/sentinel", "--replicas=3")
	knows(7)
	fix := r.awaitFinding(1, "no-failover", "they still count 4 that no longer exist").Fix
	r.Expect(2, "no longer exist", "drill", "sts/kv", "--yes")
	r.Expect(2, "no longer exist", "restart", "sts/kv", "--yes")
	r.runFix(fix)
	r.awaitHealth()
}

func TestAMemberThatStaysDownHasItsReason(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.kubectl("create", "secret", "generic", "login", "--from-literal=word=tr0ub4dor")
	set := func(name, pod, container string) {
		r.kubectl("apply", "-f", r.Write(name+".yaml", fmt.Sprintf(`{apiVersion: apps/v1, kind: StatefulSet, metadata: {name: %s}, spec: {selector: {matchLabels: {app: %[1]s}},
  template: {metadata: {labels: {app: %[1]s}}, spec: {terminationGracePeriodSeconds: 1, %s containers: [{name: db, image: "busybox:1.36", args: [sleep, "9999"], %s}]}}}}`, name, pod, container)))
	}
	const secretEnv = "env: [{name: WORD, valueFrom: {secretKeyRef: {name: login, key: word}}}]"
	set("crash", "", secretEnv+`, command: [sh, -c, "echo cannot log in with $WORD; exit 7"]`)
	set("memory", "", `resources: {limits: {memory: 16Mi}}, command: [sh, -c, "sleep 1; exec tail /dev/zero"]`)
	set("place", "nodeSelector: {disk: none},", "")
	set("mount", "volumes: [{name: v, secret: {secretName: absent}}],", "volumeMounts: [{name: v, mountPath: /v}]")
	set("probe", "", secretEnv+`, readinessProbe: {periodSeconds: 1, exec: {command: [sh, -c, "[ ! -e /tmp/ill ] || { echo $WORD is refused; false; }"]}}`)
	sandboxtest.StatefulSet(t, r.client, r.Namespace, "rolled", sandboxtest.StatefulSetSpec{Replicas: 3})
	r.kubectl("set", "image", "sts/rolled", "main=localhost/absent:1")

	r.runFix(r.awaitFinding(1, "member-down", "container db ended with exit code 7", "crash").Fix)
	r.run("probe-0", "touch", "/tmp/ill")
	r.awaitFinding(1, "member-down", "OOMKilled", "memory")
	r.runFix(r.awaitFinding(1, "rollout-stuck", "cannot pull the image of container main", "rolled").Fix)
	r.awaitFinding(1, "member-down", "cannot be scheduled", "place")
	r.awaitFinding(1, "member-down", `cannot mount a volume MountVolume.SetUp failed for volume "v"`, "mount")
	r.awaitFinding(1, "member-down", "fails the readiness probe of container db Readiness probe failed: *** is refused", "probe")
	r.eventually("the rollout to be undone", func() error {
		result := r.Run("check", "sts/rolled")
		return lo.Ternary(result.Code == 0 && strings.Contains(result.Stdout, "0 warnings, 0 unchecked, 1 readiness only"), nil, errors.New(result.Output()))
	})

	console := r.Open(160, 50, "--view", "roles")
	console.See("crash-0")
	console.See(`cannot log in with \*\*\*`)
	console.Type("q")
	console.Wait()
	err := filepath.WalkDir(r.Home+"/.local", func(path string, _ fs.DirEntry, _ error) error {
		stored, _ := os.ReadFile(path)
		for _, text := range []string{"tr0ub4dor", "cannot log in", "is refused"} {
			if bytes.Contains(stored, []byte(text)) {
				return fmt.Errorf("%s holds %q", path, text)
			}
		}
		return nil
	})
	if err != nil {
		t.Error(err)
	}
}
