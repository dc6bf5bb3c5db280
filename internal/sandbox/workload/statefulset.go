// Package workload builds the StatefulSets and Redis Clusters that the demo scene and the tests share.
package workload

import (
	"context"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/ballast-ops/ballast/internal/sandbox/loop"
)

// Claim is a claim template, mounted at /Name. An empty Class means the default.
type Claim struct {
	Name, Size, Class string
}

// StatefulSet describes idle pods labelled app=name, with a container "main" and a readiness probe.
func StatefulSet(namespace, name string, replicas int32, claims ...Claim) *appsv1.StatefulSet {
	set := &appsv1.StatefulSet{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name, Labels: map[string]string{"app": name}},
		Spec: appsv1.StatefulSetSpec{
			Replicas:            &replicas,
			ServiceName:         name,
			PodManagementPolicy: appsv1.ParallelPodManagement,
			Selector:            &metav1.LabelSelector{MatchLabels: map[string]string{"app": name}},
			Template: corev1.PodTemplateSpec{
				ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{"app": name}},
				Spec: corev1.PodSpec{
					TerminationGracePeriodSeconds: new(int64(2)),
					Containers: []corev1.Container{{
						Name: "main", Image: "busybox:1.36", Args: []string{"sleep", "2147483647"},
						ReadinessProbe: &corev1.Probe{
							ProbeHandler:  corev1.ProbeHandler{Exec: &corev1.ExecAction{Command: []string{"true"}}},
							PeriodSeconds: 1,
						},
					}},
				},
			},
		},
	}
	main := &set.Spec.Template.Spec.Containers[0]
	for _, claim := range claims {
		template := corev1.PersistentVolumeClaim{
			ObjectMeta: metav1.ObjectMeta{Name: claim.Name},
			Spec: corev1.PersistentVolumeClaimSpec{
				AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
				Resources: corev1.VolumeResourceRequirements{
					Requests: corev1.ResourceList{corev1.ResourceStorage: resource.MustParse(claim.Size)},
				},
			},
		}
		if claim.Class != "" {
			template.Spec.StorageClassName = &claim.Class
		}
		set.Spec.VolumeClaimTemplates = append(set.Spec.VolumeClaimTemplates, template)
		main.VolumeMounts = append(main.VolumeMounts, corev1.VolumeMount{Name: claim.Name, MountPath: "/" + claim.Name})
	}
	return set
}

// Create creates a StatefulSet and returns it once all its pods are ready.
func Create(ctx context.Context, client kubernetes.Interface, set *appsv1.StatefulSet) (*appsv1.StatefulSet, error) {
	sets := client.AppsV1().StatefulSets(set.Namespace)
	if _, err := sets.Create(ctx, set, metav1.CreateOptions{}); err != nil {
		return nil, fmt.Errorf("create StatefulSet %s: %w", set.Name, err)
	}
	var live *appsv1.StatefulSet
	err := loop.Until(ctx, "StatefulSet "+set.Name, func() (err error) {
		if live, err = sets.Get(ctx, set.Name, metav1.GetOptions{}); err != nil {
			return err
		}
		if live.Status.ObservedGeneration < live.Generation || live.Status.AvailableReplicas != *live.Spec.Replicas {
			return fmt.Errorf("%d of %d pods are ready", live.Status.AvailableReplicas, *live.Spec.Replicas)
		}
		return nil
	})
	return live, err
}
