// Package pods finds Redis servers among pods, whoever installed them, and works
// out from each pod's own spec how to get in.
package pods

import (
	"regexp"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ballast-ops/ballast/controllers/driver/podclient"
	"github.com/ballast-ops/ballast/internal/kube"
)

const (
	defaultPort  = 6379
	sentinelPort = 26379
	// ResourceLabel, on the pods of a Redis resource that ballast runs, holds the resource's name.
	ResourceLabel = "ballast.ops/redis"
	// ValkeyOperator is the Installation.Operator of valkey-operator's pods.
	ValkeyOperator = "Valkey"
)

var (
	serverName = regexp.MustCompile(`^(redis|valkey)(-cluster|-server|-stack|-stack-server)?$`)
	notAServer = regexp.MustCompile(`exporter|operator|sentinel|proxy|envoy|insight|commander`)
)

// Sentinel returns the container that looks like a Sentinel, or nil. It needs only the fields that cached pods keep.
func Sentinel(pod *corev1.Pod) *corev1.Container {
	if owner := metav1.GetControllerOfNoCopy(pod); owner != nil && owner.Kind == "Job" {
		return nil
	}
	return podclient.Find(pod, func(c *corev1.Container) bool {
		image := podclient.ImageName(c.Image)
		named := image == "redis-sentinel" || image == "valkey-sentinel" || strings.Contains(c.Name, "sentinel") && serverName.MatchString(image)
		return named || podclient.Declares(c, sentinelPort) && !strings.Contains(image, "proxy")
	})
}

// Server returns the container that looks like a Redis server, or nil. It needs
// only the fields that cached pods keep.
func Server(pod *corev1.Pod) *corev1.Container {
	if owner := metav1.GetControllerOf(pod); owner != nil && owner.Kind == "Job" {
		return nil
	}
	if pod.Labels[ResourceLabel] != "" {
		for i, c := range pod.Spec.Containers {
			if c.Name == pod.Labels["app"] {
				return &pod.Spec.Containers[i]
			}
		}
	}
	for i, c := range pod.Spec.Containers {
		image := podclient.ImageName(c.Image)
		listens := podclient.Declares(&c, defaultPort)
		// Charts name the container after the release, which may be called oauth2-proxy.
		surely := serverName.MatchString(image) && (listens || slices.ContainsFunc(c.Ports, func(p corev1.ContainerPort) bool { return p.Name == "tcp-redis" }))
		if surely || (serverName.MatchString(image) || serverName.MatchString(c.Name) || listens) && !notAServer.MatchString(image+" "+c.Name) {
			return &pod.Spec.Containers[i]
		}
	}
	return nil
}

// Workload returns the name of what runs a pod, which is the pod's own name if nothing does.
func Workload(pod *corev1.Pod) string {
	owner := metav1.GetControllerOf(pod)
	switch {
	case owner != nil && owner.Kind == "ReplicaSet":
		return strings.TrimSuffix(owner.Name, "-"+pod.Labels[appsv1.DefaultDeploymentUniqueLabelKey])
	case owner != nil:
		return owner.Name
	case pod.Labels[appsv1.StatefulSetPodNameLabel] != "": // Its StatefulSet is being re-created.
		workload, _ := kube.SplitOrdinal(pod.Name)
		return workload
	}
	return pod.Name
}

// Installation is what a pod's labels say about where it came from.
type Installation struct {
	// Name is shared by workloads that were installed together. It is empty if the labels do not tell.
	Name string
	// Operator names the operator of another project that runs the pod.
	Operator string
	// Resource is true for the layout of a Redis resource, whichever operator made it.
	Resource bool
}

// installationOf reads the labels of the installers that spread one Redis over several workloads.
func installationOf(pod *corev1.Pod) Installation {
	labels := pod.Labels
	app, hasRole := strings.CutSuffix(labels["app"], "-"+labels["role"])
	instance := labels["app.kubernetes.io/instance"]
	switch {
	case labels[ResourceLabel] != "":
		return Installation{Name: labels[ResourceLabel], Resource: true}
	case labels["redis_setup_type"] != "":
		return Installation{Name: app, Operator: "OT-Container-Kit"}
	case labels["valkey.io/cluster"] != "":
		return Installation{Name: labels["valkey.io/cluster"], Operator: ValkeyOperator}
	case labels["apps.kubeblocks.io/component-name"] != "":
		return Installation{Name: instance, Operator: "KubeBlocks"}
	case hasRole && labels["app"] == Workload(pod) && slices.Contains([]string{"master", "slave", "standalone"}, labels["role"]):
		return Installation{Name: app}
	}
	return Installation{}
}
