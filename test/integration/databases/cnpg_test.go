//go:build integration

package databases

import (
	"cmp"
	"fmt"
	"strings"
	"testing"

	"github.com/samber/lo"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ballast-ops/ballast/test/harness"
	"github.com/ballast-ops/ballast/test/sandboxtest"
)

func TestEachRecordedStateOfCloudNativePG(t *testing.T) {
	for folder, c := range map[string]struct {
		code              int
		checks            []string
		evidence, refusal string
	}{
		"01-healthy":                   {},
		"02-primary-in-smart-shutdown": {1, []string{"no-primary", "member-down"}, "shutting down", "cannot drill"},
		"03-primary-partitioned":       {1, []string{"no-primary", "member-down"}, "does not answer", "cannot drill"},
		"04-replica-replay-paused":     {1, []string{"replica-not-in-sync"}, "pg-3 has its replay paused", "replay paused"},
		"05-wal-archiving-failing":     {1, []string{"archiving-fails"}, "barman-cloud-wal-archive", ""},
		"06-replica-fenced":            {1, []string{"archiving-fails", "member-down"}, "fenced", "pg-3 is "},
		"11-replicas-not-streaming":    {1, []string{"replica-not-in-sync"}, "no other replica could take over", "no replica that could take over without loss"},
		"12-primary-fenced":            {1, []string{"no-primary", "member-down"}, "fenced", "pg-1 is "},
		"13-healthy-after-drills":      {},
	} {
		t.Run(folder, func(t *testing.T) {
			t.Parallel()
			r := newRecorded(t, folder)
			if found := fmt.Sprint(awaitChecks(t, r.User, c.code, c.checks...)); !strings.Contains(found, c.evidence) {
				t.Errorf("%q is not in %s", c.evidence, found)
			}
			r.Expect(lo.Ternary(c.refusal == "", 0, 2), cmp.Or(c.refusal, "smartShutdownTimeout"), "drill", "cluster/pg", "--dry-run")
		})
	}
}

func TestAPromotionIsPlannedWorkAndStillAnOutage(t *testing.T) {
	t.Parallel()
	r := newRecorded(t, "08-promote-during")
	harness.Becomes(t, "true", func() string {
		result := r.Run("check", "cluster/pg")
		return fmt.Sprint(result.Code == 1 && strings.Contains(result.Stdout, "during  CloudNativePG: Switchover in progress (planned)") && strings.Contains(result.Stdout, "takes writes: no"))
	})
}

func TestAClusterWithNoPodIsAProblemUnlessItHibernates(t *testing.T) {
	t.Parallel()
	r := newRecorded(t, "01-healthy")
	if err := sandboxtest.Client(t).CoreV1().Pods(r.Namespace).DeleteCollection(t.Context(), *metav1.NewDeleteOptions(0), metav1.ListOptions{}); err != nil {
		t.Fatal(err)
	}
	awaitChecks(t, r.User, 1, "member-missing", "majority-not-ready")
	harness.OK(r.clusters.Patch(t.Context(), "pg", types.MergePatchType, []byte(`{"metadata":{"annotations":{"cnpg.io/hibernation":"on"}}}`), metav1.PatchOptions{}))(t)
	awaitChecks(t, r.User, 0)
}
