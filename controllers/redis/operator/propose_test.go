package operator

import (
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func cartsOf(shards int32) *redisResource {
	return &redisResource{ObjectMeta: metav1.ObjectMeta{Name: "carts"}, Spec: spec{Mode: modeCluster, Size: &shards, Global: global{Image: "redis:7.0"}}}
}

func TestALargeNewClusterAsksForItsName(t *testing.T) {
	for shards, typed := range map[int32]string{12: "", 13: "carts"} {
		plan := describe(nil, cartsOf(shards), &owned{})
		if warned := strings.Contains(strings.Join(plan.Warnings, " "), "more than 4 times"); plan.TypedName != typed || warned != (typed != "") {
			t.Errorf("the plan for %d shards is %+v", shards, plan)
		}
	}
}

func TestANewResourceThatShrinksOrphansAsksForItsName(t *testing.T) {
	orphans := &owned{sets: map[string]*appsv1.StatefulSet{roleMaster: cartsOf(5).statefulSet(roleMaster, 5, false, "1")}}
	if plan := describe(nil, cartsOf(3), orphans); plan.TypedName != "carts" || !strings.Contains(plan.Title, "from 5 to 3") {
		t.Errorf("the plan is %+v", plan)
	}
}
