//go:build integration

package sandboxtest

import (
	"bytes"
	"compress/gzip"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes"
)

func TestMain(m *testing.M) { os.Exit(Main(m)) }

func TestServiceAccountHasOnlyItsRightsAndIsAudited(t *testing.T) {
	ctx, namespace := t.Context(), Namespace(t)
	path := ServiceAccountKubeconfig(t, namespace, []rbacv1.PolicyRule{{APIGroups: []string{""}, Resources: []string{"pods"}, Verbs: []string{"list"}}})
	core := kubernetes.NewForConfigOrDie(ConfigFrom(t, path)).CoreV1()
	_, err := core.Pods(namespace).List(ctx, metav1.ListOptions{})
	must(t, err)
	if _, err := core.Pods("default").List(ctx, metav1.ListOptions{}); !apierrors.IsForbidden(err) {
		t.Errorf("another namespace gave %v", err)
	}
	if _, err := core.Secrets(namespace).List(ctx, metav1.ListOptions{}); !apierrors.IsForbidden(err) {
		t.Errorf("another resource gave %v", err)
	}
	Eventually(t, "the audit log", func() error {
		log, err := os.ReadFile(auditLogPath(t))
		if err == nil && !bytes.Contains(log, []byte(`"username":"system:serviceaccount:`+namespace)) {
			return errors.New("it does not name the account")
		}
		return err
	})
}

func TestInstallCompressedCRD(t *testing.T) {
	var file bytes.Buffer
	zipped := gzip.NewWriter(&file)
	_, err := zipped.Write([]byte(`---
# An empty document.
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: buoys.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {plural: buoys, kind: Buoy}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
`))
	path := filepath.Join(t.TempDir(), "crd.yaml.gz")
	must(t, errors.Join(err, zipped.Close(), os.WriteFile(path, file.Bytes(), 0o600)))
	InstallCRD(t, path)
	InstallCRD(t, path)
	_, err = Dynamic(t).Resource(schema.GroupVersionResource{Group: "example.com", Version: "v1", Resource: "buoys"}).List(t.Context(), metav1.ListOptions{})
	must(t, err)
}

func TestRedisClusterWithAnEmptyMaster(t *testing.T) {
	ctx := t.Context()
	cluster := RedisCluster(t, Client(t), Namespace(t), "cache", RedisSpec{Slots: []int{16000, 384, 0}, Keys: 6000})
	must(t, cluster.CheckKeys(ctx))
	if keys, err := cluster.Node(t, 2).DBSize(ctx).Result(); keys != 0 || err != nil {
		t.Errorf("the empty master holds %d keys (%v)", keys, err)
	}
	must(t, cluster.Client(t).Del(ctx, "cart:5999").Err())
	if err := cluster.CheckKeys(ctx); err == nil || !strings.Contains(err.Error(), "cart:5999") {
		t.Errorf("a lost key gave %v", err)
	}
}
