//go:build integration

package console

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"unicode"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/json"

	"github.com/ballast-ops/ballast/test/harness"
	"github.com/ballast-ops/ballast/test/sandboxtest"
)

// garbled puts a marker between sequences that set the title, reset the screen and reverse text.
func garbled(marker string) string { return "\x1b]0;" + marker + "\a\x1bc\u009b2J\b\u202e\x7f" }

// garblingRedis stands in for a Redis, since a real one cannot be made to say this. It gives its port.
func garblingRedis(t *testing.T, reply func(command string) string) int {
	listener := harness.OK(net.Listen("tcp4", "127.0.0.1:0"))(t)
	t.Cleanup(func() { _ = listener.Close() })
	serve := func(conn net.Conn) {
		defer func() { _ = conn.Close() }()
		for in := bufio.NewReader(conn); ; {
			var words []string
			var count, length int
			if next, _ := in.Peek(2); string(next) == "\r\n" { // A server skips an empty line.
				_, _ = in.Discard(2)
			}
			_, err := fmt.Fscanf(in, "*%d\n", &count)
			for ; err == nil && len(words) < count; err = nil {
				_, _ = fmt.Fscanf(in, "$%d\n", &length)
				word := make([]byte, length+2)
				_, _ = io.ReadFull(in, word)
				words = append(words, strings.ToLower(string(word[:length])))
			}
			if err != nil || len(words) == 0 {
				return
			}
			_, _ = io.WriteString(conn, reply(words[0])+"\r\n")
		}
	}
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go serve(conn)
		}
	}()
	return listener.Addr().(*net.TCPAddr).Port
}

func createRedisPod(t *testing.T, namespace, name string, port int) {
	pods := sandboxtest.Client(t).CoreV1().Pods(namespace)
	pod := harness.OK(pods.Create(t.Context(), &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec: corev1.PodSpec{SchedulerName: "nobody", Containers: []corev1.Container{{
			Name: "redis", Image: "redis:7.0", Args: []string{"--port", fmt.Sprint(port)}, Ports: []corev1.ContainerPort{{Name: "redis", ContainerPort: int32(port)}},
		}}},
	}, metav1.CreateOptions{}))(t)
	pod.Status = corev1.PodStatus{
		Phase: corev1.PodRunning, PodIP: "127.0.0.1", Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}},
		ContainerStatuses: []corev1.ContainerStatus{{Name: "redis", Ready: true, Image: "redis:7.0", State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}}},
	}
	harness.OK(pods.UpdateStatus(t.Context(), pod, metav1.UpdateOptions{}))(t)
}

// plantGarbles puts them in an Event, in annotations and in Redis replies. It gives a Redis address.
func plantGarbles(t *testing.T, user *harness.User) string {
	client, ctx := sandboxtest.Client(t), t.Context()
	annotate := func(key, value string) []byte {
		return harness.OK(json.Marshal(map[string]metav1.ObjectMeta{"metadata": {Annotations: map[string]string{key: value}}}))(t)
	}
	harness.OK(client.AppsV1().StatefulSets(user.Namespace).Patch(ctx, "db", types.MergePatchType, annotate("ballast.ops/roles", "leader,follower"), metav1.PatchOptions{}))(t)
	sandboxtest.ReportRole(t, client, user.Namespace, "db-1", garbled("in-event"))
	createExperiment(t, user, "noted", "1h", map[string]string{"ballast.ops/asked-by": garbled("in-annotation")})

	refusing := garblingRedis(t, func(string) string { return "-ERR " + garbled("in-error") })
	createRedisPod(t, user.Namespace, "refusing", refusing)
	createRedisPod(t, user.Namespace, "telling", garblingRedis(t, func(command string) string {
		if command != "info" {
			return "-ERR unknown command"
		}
		info := "redis_version:7.0.1" + garbled("in-info") + "\r\nredis_mode:standalone\r\nrun_id:" + garbled("id") + "\r\nrole:master\r\ncluster_enabled:0\r\n"
		return fmt.Sprintf("$%d\r\n%s", len(info), info)
	}))
	return fmt.Sprint("redis://127.0.0.1:", refusing)
}

// ownSequences are those with which a console draws.
var ownSequences = regexp.MustCompile(`\x1b\[\??[0-9;]*[A-Za-z]|\r`)

func TestEscapeSequencesFromOutsideNeverReachTheTerminal(t *testing.T) {
	t.Parallel()
	user := withDatabase(t)
	address := plantGarbles(t, user)
	outputs := map[string]string{}

	screen := user.Open(200, 40)
	for _, step := range [][2]string{
		{"2/db-1\r", "in-event"}, {"3", "in-annotation"}, {"y", "kind: PodChaos"}, {"q5/refusing\r", "in-error"}, {"q/telling\r", "in-info"}, {"6", `Timeline\]`}, {"!", "Findings"},
	} {
		screen.Type(step[0])
		screen.See(step[1])
	}
	screen.Type("\x03")
	outputs["the console"] = ownSequences.ReplaceAllString(screen.Wait().Stdout, "")

	for list, marker := range map[string]string{"roles": "", "chaos": "in-annotation", "redis": "in-error", "timeline": ""} {
		for _, format := range []string{"wide", "json", "yaml"} {
			outputs["get "+list+" -o "+format] = user.Must("get", list, "-o", format).Output()
		}
		if json := outputs["get "+list+" -o json"]; !strings.Contains(json, marker) {
			t.Errorf("get %s lacks %s:\n%s", list, marker, json)
		}
	}
	for _, format := range []string{"table", "json"} {
		if outputs["check -o "+format] = user.Run("check", "-o", format).Output(); !strings.Contains(outputs["check -o "+format], "in-event") {
			t.Errorf("check lacks the Event:\n%s", outputs["check -o "+format])
		}
	}
	outputs["a plan"] = user.Must("recover", "--all", "--dry-run").Output()
	outputs["a refusal"] = user.Expect(2, "in-error", "rebalance", address, "--yes").Output()
	for _, format := range []string{"text", "json"} {
		headless := user.Start("--no-ui", "--listen", "127.0.0.1:0", "--log-format", format)
		headless.WaitFor("in-error")
		headless.WaitFor("in-event")
		headless.Signal(syscall.SIGTERM)
		outputs["the log as "+format] = headless.Wait().Output()
	}
	log, _ := os.ReadFile(filepath.Join(user.Home, ".local/state/ballast/ballast.log"))
	outputs["the log file"] = string(log)

	for where, output := range outputs {
		if at := strings.IndexFunc(output, func(r rune) bool { return unicode.IsControl(r) && r != '\n' || r == '\u202e' }); at >= 0 {
			t.Errorf("%s has %q", where, output[max(0, at-40):min(len(output), at+40)])
		}
	}
}
