//go:build integration

package chaos

import (
	"fmt"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ballast-ops/ballast/test/harness"
)

// BenchmarkFiveHundredTargets times whole `apply --detach` and `recover` commands beside the bare
// image patches, sent 32 at a time as ballast sends them. It starts no restore Jobs.
func BenchmarkFiveHundredTargets(b *testing.B) {
	const targets = 500
	s := newStage(b, targets)
	s.Headless() // so that --detach has no need to wait and warn
	image := s.pods()[0].Spec.Containers[0].Image
	restarts := int32(0)
	settle := func() {
		restarts++
		harness.Becomes(b, "0", func() string {
			behind := 0
			for _, pod := range s.pods() {
				if pod.Status.ContainerStatuses[0].RestartCount < restarts {
					behind++
				}
			}
			return fmt.Sprint(behind)
		})
	}
	timed := func(total *time.Duration, work func()) {
		began := time.Now()
		work()
		*total += time.Since(began)
		settle()
	}
	patchAll := func(image string) func() {
		return func() {
			var group errgroup.Group
			group.SetLimit(32)
			for i := range targets {
				group.Go(func() error {
					patch := fmt.Sprintf(`{"spec":{"containers":[{"name":"main","image":%q}]}}`, image)
					_, err := s.client.CoreV1().Pods(s.Namespace).Patch(b.Context(), fmt.Sprint("db-", i), types.StrategicMergePatchType, []byte(patch), metav1.PatchOptions{})
					return err
				})
			}
			if err := group.Wait(); err != nil {
				b.Fatal(err)
			}
		}
	}
	var bare, inject, recovery time.Duration
	for round := 0; b.Loop(); round++ {
		name := fmt.Sprint("x", round)
		timed(&bare, patchAll("registry.k8s.io/pause:3.10"))
		timed(&bare, patchAll(image))
		timed(&inject, func() {
			s.Must("apply", "--yes", "--detach", "--kubectl-image=", "--accept-stuck-pause", "-f", s.file(name, failAll))
		})
		timed(&recovery, func() { s.Must("recover", "podchaos/"+name, "--yes") })
	}
	b.ReportMetric(bare.Seconds()/float64(b.N), "bare-s")
	b.ReportMetric(inject.Seconds()/float64(b.N), "inject-s")
	b.ReportMetric(recovery.Seconds()/float64(b.N), "recover-s")
	b.ReportMetric(float64(inject+recovery)/float64(bare), "x-bare")
}
