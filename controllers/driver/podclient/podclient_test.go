package podclient

import (
	"errors"
	"fmt"
	"io"
	"net"
	"regexp"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
)

func TestAClientIsToldFromAServerByWhatItRuns(t *testing.T) {
	for script, client := range map[string]bool{
		"while :; do redis-cli -h queue ping; sleep 30; done": true, "sleep infinity": true, "trap : TERM; tail -f /dev/null & wait": true,
		"sleep 5; exec redis-server": false, "redis-cli ping || /scripts/start.sh": false, "cat /a >/b\n/entrypoint.sh": false,
	} {
		c := Inspect(nil, &corev1.Pod{}, &corev1.Container{Command: []string{"/bin/sh", "-c"}, Args: []string{script}})
		if c.OnlyRuns("redis-cli") != client {
			t.Errorf("%q: want %v", script, client)
		}
	}
}

func TestSecretsInALogAreMasked(t *testing.T) {
	pod := &corev1.Pod{Spec: corev1.PodSpec{Containers: []corev1.Container{{
		Args: []string{"--requirepass", "hunter2", "--token=swordfish"}, Env: []corev1.EnvVar{{Name: "DB_PASS", Value: "letmein"}, {Name: "MODE", Value: "replica"}},
	}}}}
	mask := MaskOf(t.Context(), nil, pod, false)
	for _, line := range []string{
		"tried hunter2, swordfish and letmein", `{"password":"hush","user":"a"}`, "ALTER ROLE a PASSWORD 'hush'", ">>> 'masterauth hush'", "Authorization: Bearer hush",
		"postgres://a:hush@db/x", "PGPASSWORD=hush psql", "api_key: hush", "redis-cli --pass hush", "identified by 'hush'",
	} {
		if got := mask.Apply(line); regexp.MustCompile(`hush|hunter2|swordfish|letmein`).MatchString(got) {
			t.Errorf("%q became %q", line, got)
		}
	}
	const harmless = `replica: password authentication failed for user "app"`
	if got := mask.Apply(harmless + "\x1b[2J"); got != harmless+"?[2J" {
		t.Errorf("got %q", got)
	}
}

func TestOnlyANewConnectionsSilenceIsTheServers(t *testing.T) {
	for age, want := range map[time.Duration]error{0: ErrNoAnswer, time.Minute: errStale} {
		synctest.Test(t, func(t *testing.T) {
			near, far := net.Pipe()
			go func() { _, _ = io.Copy(io.Discard, far) }()
			conn := &watchedConn{Conn: near, opened: time.Now().Add(-age), timeout: 3 * time.Second, server: silence{all: &sync.Map{}}}
			_, _ = conn.Write([]byte("PING"))
			if _, err := conn.Read(make([]byte, 1)); !errors.Is(err, want) {
				t.Errorf("at an age of %s: got %v", age, err)
			}
		})
	}
}

func TestAServerThatHangsIsWaitedForLessLongBetweenWholeWaits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := silence{all: &sync.Map{}}
		var waits []time.Duration
		for range 5 {
			near, far := net.Pipe()
			go func() { _, _ = io.Copy(io.Discard, far) }()
			conn := &watchedConn{Conn: near, opened: time.Now(), timeout: 4 * time.Second, server: server}
			_, _ = conn.Write([]byte("PING"))
			if _, err := conn.Read(make([]byte, 1)); !errors.Is(err, ErrNoAnswer) {
				t.Error(err)
			}
			waits = append(waits, time.Since(conn.opened))
			<-time.After(2 * time.Second)
		}
		if got := fmt.Sprint(waits); got != "[4s 1s 1s 1s 4s]" {
			t.Errorf("it waited %s", got)
		}
	})
}
