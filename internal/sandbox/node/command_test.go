package node

import (
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

func TestServerArgs(t *testing.T) {
	env := map[string]string{"IP": "127.1.2.3", "PASSWORD": "a b"}
	for _, c := range []struct {
		command, want    []string
		isServer, refuse bool
	}{
		{isServer: true},
		{command: []string{"--bind", "$(IP)", "$$(IP)", "$(UNSET)"}, want: []string{"--bind", "127.1.2.3", "$(IP)", "$(UNSET)"}, isServer: true},
		{command: []string{"docker-entrypoint.sh", "/usr/bin/valkey-server", "/a.conf"}, want: []string{"/a.conf"}, isServer: true},
		{
			command: []string{"sh", "-c", "exec redis-server --requirepass \"$PASSWORD\" \\\n --save '' --x ${IP}'$y'"},
			want:    []string{"--requirepass", "a b", "--save", "", "--x", "127.1.2.3$y"}, isServer: true,
		},
		{command: []string{"sh", "-c", "cp a b && redis-server"}, refuse: true},
		{command: []string{"sh", "-c", "sleep 1; true"}},
		{command: []string{"redis-cli"}},
	} {
		args, isServer, err := serverArgs(&corev1.Container{Command: c.command}, env)
		if !slices.Equal(args, c.want) || isServer != c.isServer || (err != nil) != c.refuse {
			t.Errorf("%q gave %q, %t, %v", c.command, args, isServer, err)
		}
	}
}

func TestImagesPickTheirServer(t *testing.T) {
	t.Setenv("BALLAST_SANDBOX_REDIS_7", "")
	t.Setenv("BALLAST_SANDBOX_REDIS_8", "eight")
	t.Setenv("BALLAST_SANDBOX_VALKEY_9", "")
	t.Setenv("BALLAST_SANDBOX_VALKEY", "valkey")
	for image, want := range map[string]string{
		"redis:7.0": "usual", "localhost:5000/opstree/redis:v8.8@sha256:00": "eight", "valkey/valkey:9.1": "valkey",
		"oliver006/redis_exporter:v1": "", "redis/busybox": "",
	} {
		got := ""
		if isRedisImage(image) {
			got = serverFor(image, "usual")
		}
		if got != want {
			t.Errorf("%s runs %q, want %q", image, got, want)
		}
	}
}

func TestPathsStayInsideThePod(t *testing.T) {
	files := fileSystem{root: "/root", workDir: "/data", mounts: map[string]string{"/data": "/claim", "/data/tls": "/secret"}}
	config, err := redisConfig([]string{
		"--dir", "/database", "--tls-key-file", "tls/key", "--pidfile", "/data/../../run/pid", "--requirepass", "/data", "--save", "--port", "7000",
	}, "127.1.2.3", files)
	if err != nil || config.port != "7000" {
		t.Fatalf("port %s, error %v", config.port, err)
	}
	for _, want := range []string{`dir "/root/database"`, `tls-key-file "/secret/key"`, `pidfile "/root/run/pid"`, `requirepass "/data"`, `save ""`} {
		if !strings.Contains(config.text, want+"\n") {
			t.Errorf("no line %s in:\n%s", want, config.text)
		}
	}
}
