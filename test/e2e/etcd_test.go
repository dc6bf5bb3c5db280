//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ballast-ops/ballast/test/harness"
	"github.com/ballast-ops/ballast/test/redistest"
)

func TestEachFaultOfEtcdIsNamed(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.startDatabase("etcd", "          env:\n", "          env:\n            - {name: ETCD_QUOTA_BACKEND_BYTES, value: '4194304'}\n")
	r.awaitHealth()
	leader, followers := r.members("etcd")

	put := "head -c 100000 /dev/zero | tr '\\0' x | etcdctl put big >/dev/null"
	r.run(leader, "sh", "-c", "for i in $(seq 24); do "+put+"; done")
	r.eventually("it to be nearly full", func() error {
		r.run(leader, "sh", "-c", put)
		result := r.Run("check")
		return lo.Ternary(strings.Contains(result.Stdout, "of its quota"), nil, errors.New(result.Output()))
	})
	r.awaitFinding(0, "nearly-full", "of its quota of 4")
	r.run(leader, "sh", "-c", "while "+put+"; do :; done")
	fix := r.awaitFinding(1, "writes-refused", "NOSPACE").Fix
	r.Expect(2, "cannot drill", "drill", "sts/etcd", "--yes")
	r.runFix(fix)
	r.awaitHealth()

	r.eventually("a member to be added", func() error {
		_, err := r.inside(leader, "etcdctl", "member", "add", "etcd-3", "--peer-urls=http://etcd-3.etcd:2380")
		return err
	})
	r.runFix(r.awaitFinding(0, "dead-voters", "never started").Fix)
	r.awaitHealth()

	signal := func(pod, name string) { r.run(pod, "sh", "-c", "kill -"+name+" $(pidof etcd)") }
	signal(followers[0], "STOP")
	r.awaitFinding(1, "member-down", "etcd takes connections but does not answer")
	r.Expect(2, followers[0]+" is ", "drill", "sts/etcd", "--yes")
	signal(followers[1], "STOP")
	r.awaitFinding(1, "no-primary", "")
	signal(followers[0], "CONT")
	signal(followers[1], "CONT")
	r.awaitHealth()

	r.expectPassed(r.drill(0, "sts/etcd"), "etcd")
	r.awaitHealth()

	leader, followers = r.members("etcd")
	id := regexp.MustCompile(`"member_id":(\d+)`).FindStringSubmatch(r.run(followers[0], "etcdctl", "endpoint", "status", "-w", "json"))[1]
	alarm := func(action string) {
		r.run(leader, "wget", "-qO-", "--post-data", fmt.Sprintf(`{"action":%q,"memberID":%q,"alarm":"CORRUPT"}`, action, id), "http://127.0.0.1:2379/v3/maintenance/alarm")
	}
	alarm("ACTIVATE")
	if fix := r.awaitFinding(1, "writes-refused", "CORRUPT on "+followers[0]).Fix; !strings.Contains(fix, followers[0]) {
		t.Errorf("the fix is %s", fix)
	}
	alarm("DEACTIVATE")
	r.awaitHealth()
	r.eventually("a member to be removed", func() error {
		_, err := r.inside(leader, "sh", "-c", "etcdctl member remove $(printf %x "+id+")")
		return err
	})
	r.awaitFinding(1, "not-a-member", followers[0])
}

func TestEtcdWithClientCertificatesAndALearner(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "certs"}, Data: redistest.NewCertificates(t).Files}
	harness.OK(r.client.CoreV1().Secrets(r.Namespace).Create(t.Context(), secret, metav1.CreateOptions{}))(t)
	r.startDatabase("etcd", "http://0.0.0.0:2379", "https://0.0.0.0:2379", "http://$(ETCD_NAME).etcd:2379", "https://$(ETCD_NAME).etcd:2379",
		"httpGet: {port: client, path: /health}", "tcpSocket: {port: client}",
		"          env:\n", "          args: [etcd, --client-cert-auth, --trusted-ca-file=/certs/ca.crt, --cert-file, /certs/tls.crt, --key-file=/certs/tls.key]\n          env:\n",
		"mountPath: /data}\n", "mountPath: /data}\n            - {name: certs, mountPath: /certs}\n      volumes: [{name: certs, secret: {secretName: certs}}]\n")
	r.awaitHealth()
	leader, _ := r.members("etcd")
	r.eventually("a learner to be added", func() error {
		_, err := r.inside(leader, "etcdctl", "--endpoints=https://localhost:2379", "--insecure-skip-tls-verify", "--cert=/certs/tls.crt", "--key=/certs/tls.key",
			"member", "add", "etcd-3", "--learner", "--peer-urls=http://etcd-3.etcd:2380")
		return err
	})
	r.kubectl("set", "env", "sts/etcd", "ETCD_INITIAL_CLUSTER_STATE=existing",
		"ETCD_INITIAL_CLUSTER=etcd-0=http://etcd-0.etcd:2380,etcd-1=http://etcd-1.etcd:2380,etcd-2=http://etcd-2.etcd:2380,etcd-3=http://etcd-3.etcd:2380")
	r.kubectl("patch", "sts/etcd", "-p", `{"spec":{"replicas":4,"updateStrategy":{"type":"OnDelete","rollingUpdate":null}}}`)
	r.eventually("the learner", func() error {
		roles := r.Must("get", "roles").Stdout
		return lo.Ternary(strings.Contains(roles, "learner"), nil, errors.New(roles))
	})
	r.awaitHealth()
}

// holdLeader opens a connection to the leader that sends nothing. A leader that is stopped then
// closes its client port, and leads on until it is killed.
func (r *rig) holdLeader() (leader string) {
	leader, followers := r.members("etcd")
	r.run(followers[0], "sh", "-c", "nc "+leader+".etcd 2379 -e sh -c 'touch /tmp/held; sleep 600' >/dev/null 2>&1 &")
	r.eventually("the connection", func() error {
		_, err := r.inside(followers[0], "rm", "/tmp/held")
		return err
	})
	return leader
}

func TestAnEtcdLeaderThatOutlivesItsClientPortIsNoOutage(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.startDatabase("etcd", "terminationGracePeriodSeconds: 10", "terminationGracePeriodSeconds: 20")
	r.awaitHealth()
	r.holdLeader()
	report := r.drill(0, "sts/etcd")
	if r.expectPassed(report, "etcd"); *report.OutageSeconds > *report.FailoverSeconds/2 {
		t.Errorf("the time in which the followers took writes counts as an outage: %+v", report)
	}
	r.awaitHealth()

	r.run(r.holdLeader(), "sh", "-c", "kill $(pidof etcd)")
	r.awaitFinding(1, "no-primary", "it takes writes only through etcd-")
}

func TestEtcdWithAPassword(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.kubectl("create", "secret", "generic", "etcd", "--from-literal=etcd-root-password=tr0ub4dor")
	r.startDatabase("etcd", "httpGet: {port: client, path: /health}", "tcpSocket: {port: client}",
		"          env:\n", "          env:\n            - {name: ETCD_ROOT_PASSWORD, valueFrom: {secretKeyRef: {name: etcd, key: etcd-root-password}}}\n")
	r.awaitHealth()
	before, _ := r.members("etcd")
	r.run(before, "sh", "-c", "etcdctl user add root:$ETCD_ROOT_PASSWORD && etcdctl auth enable")
	r.awaitHealth()
	r.Must("switchover", "sts/etcd", "--yes")
	leader, _ := r.members("etcd")
	if leader == before {
		t.Errorf("%s still leads", leader)
	}

	// This version asks for the password only for a read of keys, which tells whether a follower takes writes.
	r.run(r.holdLeader(), "sh", "-c", "kill $(pidof etcd)")
	r.awaitFinding(1, "no-primary", "it takes writes only through etcd-")
}
