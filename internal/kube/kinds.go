package kube

import (
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/ballast-ops/ballast/internal/state"
)

var resourcesByKind = map[string]schema.GroupVersionResource{
	state.KindNamespace:   {Version: "v1", Resource: "namespaces"},
	state.KindNode:        {Version: "v1", Resource: "nodes"},
	state.KindPod:         {Version: "v1", Resource: "pods"},
	state.KindClaim:       {Version: "v1", Resource: "persistentvolumeclaims"},
	state.KindStatefulSet: {Group: "apps", Version: "v1", Resource: "statefulsets"},
	state.KindRedis:       {Group: "operators.cloud.tencent.com", Version: "v1alpha1", Resource: "redis"},
	state.KindTidb:        {Group: "pingcap.com", Version: "v1alpha1", Resource: "tidbclusters"},
	"schedule":            {Group: "chaos-mesh.org", Version: "v1alpha1", Resource: "schedules"},
}

var apiKinds = map[string]string{
	state.KindPod: "Pod", state.KindClaim: "PersistentVolumeClaim", state.KindStatefulSet: "StatefulSet", state.KindRedis: "Redis", state.KindTidb: "TidbCluster",
}

// ResourceOf gives the resource behind a kind of target. A kind of experiment is its own plural.
func ResourceOf(kind string) schema.GroupVersionResource {
	if resource, listed := resourcesByKind[kind]; listed {
		return resource
	}
	return schema.GroupVersionResource{Group: "chaos-mesh.org", Version: "v1alpha1", Resource: kind}
}
