package sandbox

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ballast-ops/ballast/internal/sandbox/scene"
)

// Seed creates the demo scene in SceneNamespace, and returns once it is ready.
// Call it once. The scene's elections and traffic outlive ctx and end at Stop.
func (s *Sandbox) Seed(ctx context.Context) error {
	ctx, cancel := s.bounded(ctx)
	defer cancel()
	s.options.Progress("Starting the databases in namespace " + SceneNamespace)
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: SceneNamespace}}
	_, err := s.cluster.Client.CoreV1().Namespaces().Create(ctx, namespace, metav1.CreateOptions{})
	if err == nil {
		err = awaitNamespace(ctx, s.cluster.Client, SceneNamespace)
	}
	if err == nil {
		err = scene.Seed(ctx, s.group, s.cluster, SceneNamespace, s.hasRedis)
	}
	if err != nil {
		return fmt.Errorf("seed the sandbox: %w", err)
	}
	return nil
}
