package operator

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

func TestImagesThatWouldNotWorkAreRefused(t *testing.T) {
	for image, want := range map[string]string{
		"redis:6.2.1": "6.2.2 or later", "docker.io/library/redis:6.0-alpine": "6.2.2 or later", "redis:5": "6.2.2 or later", "opstree/redis:v6.2": "reads no extra settings",
		"redis:6.2": "<nil>", "redis:6": "<nil>", "redis:6.2.2": "<nil>", "redis:latest": "<nil>", "valkey/valkey:9.1": "<nil>", "quay.io/opstree/redis:v7.0.15": "<nil>",
	} {
		r := &redisResource{Spec: spec{Mode: modeCluster, Global: global{Image: image}, RedisConfig: map[string]string{"maxmemory": "1gb"}}}
		if err := r.checkImage(); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s: got %v", image, err)
		}
	}
}

func TestOpstreeKeepsItsIdentityAndDataOnItsVolume(t *testing.T) {
	r := &redisResource{Spec: spec{Mode: modeCluster, Global: global{Image: "quay.io/opstree/redis:v7.0.15"}}}
	for _, want := range []corev1.EnvVar{{Name: "NODE_CONF_DIR", Value: "/data"}, {Name: "PERSISTENCE_ENABLED", Value: "true"}} {
		if !slices.Contains(r.server(roleMaster, false).Env, want) {
			t.Errorf("it lacks %s", want.Name)
		}
	}
}
