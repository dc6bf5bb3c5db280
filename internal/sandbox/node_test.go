//go:build integration

package sandbox_test

import (
	"errors"
	"fmt"
	"net"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/sandbox"
	"github.com/ballast-ops/ballast/internal/sandbox/node"
	"github.com/ballast-ops/ballast/test/sandboxtest"
)

func dial(t *testing.T, pod *corev1.Pod, password string) *redis.Client {
	t.Helper()
	client := redis.NewClient(&redis.Options{Addr: net.JoinHostPort(pod.Status.PodIP, "6379"), Password: password, MaxRetries: -1})
	t.Cleanup(func() { _ = client.Close() })
	return client
}

func wantKey(t *testing.T, client *redis.Client, want string) {
	t.Helper()
	if got, err := client.Get(t.Context(), "k").Result(); got != want || err != nil && !errors.Is(err, redis.Nil) {
		t.Fatalf("k is %q (%v), want %q", got, err, want)
	}
}

func TestRedisPodKeepsItsClaimThroughPauseCrashAndDeletion(t *testing.T) {
	sandboxtest.NeedRedis(t)
	ctx, client, namespace := t.Context(), sandboxtest.Client(t), sandboxtest.Namespace(t)
	const password = `--a "b" $(c) \d`
	named := metav1.ObjectMeta{Name: "cache"}
	_, err := client.CoreV1().Secrets(namespace).Create(ctx,
		&corev1.Secret{ObjectMeta: named, StringData: map[string]string{"password": password}}, metav1.CreateOptions{})
	must(t, err)
	settings := func(megabytes int) *corev1.ConfigMap {
		return &corev1.ConfigMap{ObjectMeta: named, Data: map[string]string{"redis.conf": fmt.Sprintf("bind 0.0.0.0\ndir /store\nmaxmemory %dm\n", megabytes)}}
	}
	_, err = client.CoreV1().ConfigMaps(namespace).Create(ctx, settings(64), metav1.CreateOptions{})
	must(t, err)
	sandboxtest.StatefulSet(t, client, namespace, "cache", sandboxtest.StatefulSetSpec{
		Replicas: 1, Claims: []sandboxtest.Claim{{Name: "store", Size: "1Gi"}},
		Mutate: func(set *appsv1.StatefulSet) {
			pod, ref := &set.Spec.Template.Spec, corev1.LocalObjectReference{Name: "cache"}
			pod.Volumes = []corev1.Volume{{Name: "conf", VolumeSource: corev1.VolumeSource{ConfigMap: &corev1.ConfigMapVolumeSource{LocalObjectReference: ref}}}}
			c := &pod.Containers[0]
			c.VolumeMounts = append(c.VolumeMounts, corev1.VolumeMount{Name: "conf", MountPath: "/etc/redis.conf", SubPath: "redis.conf"})
			c.Image, c.Args = "redis:7.0", []string{"/etc/redis.conf", "--requirepass", "$(PASSWORD)", "--dbfilename", "$(NAME).rdb"}
			c.Env = []corev1.EnvVar{
				{Name: "PASSWORD", ValueFrom: &corev1.EnvVarSource{SecretKeyRef: &corev1.SecretKeySelector{LocalObjectReference: ref, Key: "password"}}},
				{Name: "NAME", ValueFrom: &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{FieldPath: "metadata.name"}}},
			}
		},
	})
	first := getPod(t, namespace, "cache-0")
	server := dial(t, first, password)
	must(t, server.Set(ctx, "k", "kept", 0).Err())
	if config := server.ConfigGet(ctx, "*").Val(); config["bind"] != first.Status.PodIP || config["dbfilename"] != "cache-0.rdb" || config["maxmemory"] != "64000000" {
		t.Errorf("bind %q, dbfilename %q, maxmemory %q", config["bind"], config["dbfilename"], config["maxmemory"])
	}

	paused := swapImage(t, namespace, "cache-0", pauseImage)
	if kube.PodReady(paused) || paused.Status.ContainerStatuses[0].RestartCount != 1 || server.Ping(ctx).Err() == nil {
		t.Fatalf("the paused pod answers, or has status %v", &paused.Status)
	}
	_, err = client.CoreV1().ConfigMaps(namespace).Update(ctx, settings(128), metav1.UpdateOptions{})
	must(t, err)
	swapImage(t, namespace, "cache-0", "redis:7.0")
	awaitPod(t, namespace, "cache-0", "to resume", kube.PodReady)
	server = dial(t, first, password)
	wantKey(t, server, "kept")
	if got := server.ConfigGet(ctx, "maxmemory").Val()["maxmemory"]; got != "128000000" {
		t.Errorf("maxmemory is %s after the ConfigMap changed", got)
	}

	_ = server.ShutdownNoSave(ctx) // The reply is a closed connection.
	awaitPod(t, namespace, "cache-0", "to restart", func(pod *corev1.Pod) bool {
		return kube.PodReady(pod) && pod.Status.ContainerStatuses[0].RestartCount == 3
	})
	second := recreate(t, first)
	if second.Status.PodIP == first.Status.PodIP {
		t.Errorf("the new pod has the old address %s", first.Status.PodIP)
	}
	wantKey(t, dial(t, second, password), "kept")
}

func TestEmptyDirLastsAsLongAsItsPod(t *testing.T) {
	sandboxtest.NeedRedis(t)
	namespace := sandboxtest.Namespace(t)
	sandboxtest.StatefulSet(t, sandboxtest.Client(t), namespace, "cache", sandboxtest.StatefulSetSpec{
		Replicas: 1,
		Mutate: func(set *appsv1.StatefulSet) {
			pod := &set.Spec.Template.Spec
			pod.Volumes = []corev1.Volume{{Name: "data"}}
			pod.Containers = []corev1.Container{{Name: "redis", Image: "valkey/valkey:9.1", VolumeMounts: []corev1.VolumeMount{{Name: "data", MountPath: "/data"}}}}
		},
	})
	pod := getPod(t, namespace, "cache-0")
	must(t, dial(t, pod, "").Set(t.Context(), "k", "kept", 0).Err())
	if !kube.PodReady(swapImage(t, namespace, pod.Name, pauseImage)) {
		t.Error("a paused pod with no probe should stay ready")
	}
	swapImage(t, namespace, pod.Name, "valkey/valkey:9.1")
	wantKey(t, dial(t, awaitPod(t, namespace, pod.Name, "to resume", kube.PodReady), ""), "kept")
	wantKey(t, dial(t, recreate(t, pod), ""), "")
}

func TestPodSaysWhyItCannotStart(t *testing.T) {
	namespace := sandboxtest.Namespace(t)
	_, err := sandboxtest.Client(t).CoreV1().Pods(namespace).Create(t.Context(), &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: "cache"},
		Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "redis", Image: "redis", EnvFrom: []corev1.EnvFromSource{{
			SecretRef: &corev1.SecretEnvSource{LocalObjectReference: corev1.LocalObjectReference{Name: "absent"}},
		}}}}},
	}, metav1.CreateOptions{})
	must(t, err)
	pod := awaitPod(t, namespace, "cache", "to be tried", func(pod *corev1.Pod) bool { return len(pod.Status.ContainerStatuses) > 0 })
	if waiting := pod.Status.ContainerStatuses[0].State.Waiting; kube.PodReady(pod) || waiting == nil || !strings.Contains(waiting.Message, `"absent" not found`) {
		t.Errorf("its status is %v", &pod.Status)
	}
}

func TestPodsGetDistinctAddressesBeyondOneBlock(t *testing.T) {
	client, namespace := sandboxtest.Client(t), sandboxtest.Namespace(t)
	const count = 260
	sandboxtest.StatefulSet(t, client, namespace, "many", sandboxtest.StatefulSetSpec{Replicas: count})
	pods, err := client.CoreV1().Pods(namespace).List(t.Context(), metav1.ListOptions{})
	must(t, err)
	addresses := map[string]bool{}
	for _, pod := range pods.Items {
		addresses[pod.Status.PodIP] = true
	}
	if len(addresses) != count {
		t.Errorf("%d pods have %d addresses", count, len(addresses))
	}
	patch := fmt.Sprintf(`{"metadata":{"annotations":{%q:"true"}}}`, node.UnreadyAnnotation)
	_, err = client.CoreV1().Pods(namespace).Patch(t.Context(), "many-0", types.MergePatchType, []byte(patch), metav1.PatchOptions{})
	must(t, err)
	awaitPod(t, namespace, "many-0", "to turn unready", func(pod *corev1.Pod) bool { return !kube.PodReady(pod) })
}

func BenchmarkThousandPodsUntilReady(b *testing.B) {
	client := sandboxtest.Client(b)
	for b.Loop() {
		sandboxtest.StatefulSet(b, client, sandboxtest.Namespace(b), "many", sandboxtest.StatefulSetSpec{Replicas: 1000})
	}
}

func BenchmarkStartAndSeed(b *testing.B) {
	for b.Loop() {
		s, err := sandbox.Start(b.Context(), sandbox.Options{})
		if err != nil {
			b.Fatal(err)
		}
		err = s.Seed(b.Context())
		s.Stop()
		if err != nil {
			b.Fatal(err)
		}
	}
}
