package pods

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/ballast-ops/ballast/controllers/driver/podclient"
)

var namesAPrimary = regexp.MustCompile(`(?im)^[^#\n]*\b(replicaof|slaveof)\b`)

// StartsAsReplica names one of the pods whose arguments, variables, scripts or configuration can make
// it a replica when it starts. It is empty if there is none.
func (f *Finder) StartsAsReplica(ctx context.Context, cached []*corev1.Pod) (string, error) {
	for _, known := range cached {
		pod, err := f.client.CoreV1().Pods(known.Namespace).Get(ctx, known.Name, metav1.GetOptions{})
		if err != nil {
			return "", err
		}
		server := podclient.Inspect(f.client.CoreV1(), pod, cmp.Or(Server(pod), &pod.Spec.Containers[0]))
		for _, spec := range append(slices.Clone(pod.Spec.InitContainers), *server.Spec) {
			c := server.Sibling(&spec)
			texts := c.Words("")
			for _, word := range texts {
				texts = append(texts, c.File(ctx, word))
			}
			mode := c.Env(ctx, "REDIS_REPLICATION_MODE", "VALKEY_REPLICATION_MODE")
			if mode == "slave" || mode == "replica" || slices.ContainsFunc(texts, namesAPrimary.MatchString) {
				return pod.Name, nil
			}
		}
		if err := server.Err(); err != nil {
			return "", err
		}
	}
	return "", nil
}

// ServiceOfOnly names a Service that selects one pod and not the other, or is empty.
func (f *Finder) ServiceOfOnly(ctx context.Context, one, other *corev1.Pod) (string, error) {
	services, err := f.client.CoreV1().Services(one.Namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return "", fmt.Errorf("cannot tell whether a Service is fixed on %s: %w", one.Name, err)
	}
	for _, service := range services.Items {
		// ballast's own label follows the role, where a probe reports that.
		selector := labels.SelectorFromSet(lo.OmitByKeys(service.Spec.Selector, []string{"kubeblocks.io/role"}))
		if selector.Matches(labels.Set(one.Labels)) && !selector.Matches(labels.Set(other.Labels)) {
			return service.Name, nil
		}
	}
	return "", nil
}
