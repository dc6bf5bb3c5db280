//go:build integration

package redis_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ballast-ops/ballast/test/harness"
	"github.com/ballast-ops/ballast/test/sandboxtest"
)

// The variable and its form are those of Bitnami's redis-cluster chart.
func TestScalingInShortensAChartsListOfNodes(t *testing.T) {
	s := newScene(t)
	var hosts []string
	for i := range 8 {
		hosts = append(hosts, fmt.Sprintf("carts-%d.carts-headless", i))
	}
	carts := s.cluster("carts", sandboxtest.RedisSpec{Slots: []int{4096, 4096, 4096, 4096}, Replicas: 1, Keys: 5000, Mutate: func(set *appsv1.StatefulSet) {
		server := &set.Spec.Template.Spec.Containers[0]
		server.Env = append(server.Env, corev1.EnvVar{Name: "REDIS_NODES", Value: strings.Join(hosts, " ") + " "})
	}})
	s.user().Expect(0, "Shorten the list of nodes", "scale", "sts/carts", "--shards", "3", "--yes")
	s.row(s.viewer(), "carts", "has shrunk", even(3))
	sandboxtest.Eventually(t, "each pod names only those that exist", func() (err error) {
		for _, pod := range s.pods() {
			if !slices.Contains(pod.Spec.Containers[0].Env, corev1.EnvVar{Name: "REDIS_NODES", Value: strings.Join(hosts[:6], " ")}) {
				err = errors.New(pod.Name + " names others")
			}
		}
		return err
	})
	set := harness.OK(sandboxtest.Client(t).AppsV1().StatefulSets(s.namespace).Get(t.Context(), "carts", metav1.GetOptions{}))(t)
	if set.Spec.UpdateStrategy.Type != appsv1.RollingUpdateStatefulSetStrategyType {
		t.Errorf("its update strategy is left at %s", set.Spec.UpdateStrategy.Type)
	}
	s.must(carts.CheckKeys(t.Context()))
}

func TestAChartWithFixedAddressesIsNotScaledPastThem(t *testing.T) {
	s := newScene(t)
	s.cluster("carts", sandboxtest.RedisSpec{Slots: []int{5461, 5462, 5461}, Mutate: func(set *appsv1.StatefulSet) {
		server := &set.Spec.Template.Spec.Containers[0]
		server.Env = append(server.Env, corev1.EnvVar{Name: "REDIS_NODES", Value: "192.0.2.1 192.0.2.2 192.0.2.3 "}, corev1.EnvVar{Name: "REDIS_CLUSTER_DYNAMIC_IPS", Value: "no"})
	}})
	s.user().Expect(2, "add the pods and their addresses with Helm first", "scale", "sts/carts", "--shards", "4", "--yes")
}

func TestSlotsThatValkeyOperatorEvensOutAreNotMoved(t *testing.T) {
	s := newScene(t)
	s.cluster("carts", sandboxtest.RedisSpec{Slots: []int{6000, 5000, 5384}, Mutate: func(set *appsv1.StatefulSet) {
		set.Spec.Template.Labels["valkey.io/cluster"] = "carts"
	}})
	s.user().Expect(2, "valkey-operator runs it", "rebalance", "sts/carts", "--yes")
}
