package volumes

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/ballast-ops/ballast/controllers/runner"
	"github.com/ballast-ops/ballast/controllers/volumes/tidb"
)

func TestTheWaitForTheOperatorEndsWithItsReason(t *testing.T) {
	cluster, err := tidb.Decode(&unstructured.Unstructured{Object: map[string]any{"status": map[string]any{"tikv": map[string]any{"phase": "Upgrade"}}}})
	if err != nil {
		t.Fatal(err)
	}
	const why = "tikv is in phase Upgrade"
	if now, err := operatorStatus(cluster, "tikv", "c", operatorTimeout); err != nil || !strings.Contains(now.reason, why) {
		t.Errorf("got %+v, %v", now, err)
	}
	if _, err := operatorStatus(cluster, "tikv", "c", operatorTimeout+time.Second); !runner.IsUnfinished(err) || !strings.Contains(fmt.Sprint(err), why) {
		t.Errorf("got %v", err)
	}
}

func TestAnEvictionStallsOnlyWhileNoLeaderLeaves(t *testing.T) {
	var count leaderCount
	now := time.Now()
	for i, step := range []struct {
		pod     string
		leaders int
		stalled bool
	}{{"a", 9, false}, {"a", 8, false}, {"a", 8, true}, {"a", 9, true}, {"b", 20, false}} {
		now = now.Add(stallTimeout + time.Second)
		if got := count.stalled(step.pod, step.leaders, now); got != step.stalled {
			t.Errorf("step %d: got %v", i, got)
		}
	}
}
