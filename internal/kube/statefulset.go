package kube

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/ballast-ops/ballast/internal/state"
)

// Replicas is how many pods a StatefulSet asks for.
func Replicas(set *appsv1.StatefulSet) int { return int(ptr.Deref(set.Spec.Replicas, 1)) }

// FirstOrdinal is the number of a StatefulSet's first pod.
func FirstOrdinal(set *appsv1.StatefulSet) int {
	return int(ptr.Deref(set.Spec.Ordinals, appsv1.StatefulSetOrdinals{}).Start)
}

// SplitOrdinal parts the name of a StatefulSet's pod or PVC. With no ordinal it gives the name and -1.
func SplitOrdinal(name string) (stem string, ordinal int) {
	dash := strings.LastIndexByte(name, '-')
	ordinal, err := strconv.Atoi(name[dash+1:])
	if dash < 1 || err != nil || strconv.Itoa(ordinal) != name[dash+1:] {
		return name, -1
	}
	return name[:dash], ordinal
}

// ClaimsOf lists, by ordinal, the PVCs of one template of a StatefulSet. It goes by their names, so
// those that a scale-down left behind are included.
func (c *Client) ClaimsOf(ctx context.Context, set state.Name, template string) (claims []*corev1.PersistentVolumeClaim, err error) {
	all, err := c.CoreV1().PersistentVolumeClaims(set.Namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, fmt.Errorf("cannot list the PVCs of sts/%s: %w", set.Name, err)
	}
	for i, claim := range all.Items {
		if stem, ordinal := SplitOrdinal(claim.Name); ordinal >= 0 && stem == template+"-"+set.Name && claim.DeletionTimestamp == nil {
			claims = append(claims, &all.Items[i])
		}
	}
	slices.SortFunc(claims, func(a, b *corev1.PersistentVolumeClaim) int { return state.CompareNames(a.Name, b.Name) })
	return claims, nil
}
