package serve

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/ballast-ops/ballast/internal/kube"
)

// column is one that kubectl prints. The server makes these, so offline ballast has to.
type column struct {
	name string
	// priority is 1 for a column that only -o wide shows.
	priority int32
	cell     func(*unstructured.Unstructured) string
}

func at(name, path string) column {
	return column{name: name, cell: func(object *unstructured.Unstructured) string { return textAt(object, path) }}
}

func wide(c column) column {
	c.priority = 1
	return c
}

// typed makes a column of a kind that has a Go type.
func typed[T any](name string, cell func(*T) string) column {
	return column{name: name, cell: func(object *unstructured.Unstructured) string {
		value := new(T)
		if runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, value) != nil {
			return ""
		}
		return cell(value)
	}}
}

var (
	age = column{name: "Age", cell: func(object *unstructured.Unstructured) string {
		return duration.HumanDuration(time.Since(object.GetCreationTimestamp().Time))
	}}
	replicas = column{name: "Ready", cell: func(object *unstructured.Unstructured) string {
		return cmp.Or(textAt(object, "status.readyReplicas"), "0") + "/" + textAt(object, "spec.replicas")
	}}
	experiment = []column{at("Action", "spec.action"), at("Duration", "spec.duration"), at("Desired", "status.experiment.desiredPhase"), age}
)

var columns = map[string][]column{
	"pods": {
		typed("Ready", readyContainers), typed("Status", kube.PodStatus), typed("Restarts", restarts), age,
		wide(at("IP", "status.podIP")), wide(at("Node", "spec.nodeName")),
	},
	"persistentvolumeclaims": {
		at("Status", "status.phase"), at("Volume", "spec.volumeName"), at("Capacity", "status.capacity.storage"),
		at("Access Modes", "spec.accessModes"), at("StorageClass", "spec.storageClassName"), age,
	},
	"persistentvolumes": {
		at("Capacity", "spec.capacity.storage"), at("Reclaim Policy", "spec.persistentVolumeReclaimPolicy"), at("Status", "status.phase"),
		at("Claim", "spec.claimRef.name"), at("StorageClass", "spec.storageClassName"), age,
	},
	"statefulsets.apps": {replicas, age},
	"deployments.apps":  {replicas, age},
	"replicasets.apps":  {replicas, age},
	"nodes":             {typed("Status", nodeStatus), age, at("Version", "status.nodeInfo.kubeletVersion")},
	"namespaces":        {at("Status", "status.phase"), age},
	"services":          {at("Type", "spec.type"), at("Cluster-IP", "spec.clusterIP"), typed("Ports", ports), age},
	"events":            {at("Type", "type"), at("Reason", "reason"), at("Object", "involvedObject.name"), {name: "Last Seen", cell: lastSeen}},

	"redis.operators.cloud.tencent.com": {at("Mode", "spec.mode"), at("Size", "spec.size"), at("Phase", "status.phase"), age},
	"podchaos.chaos-mesh.org":           experiment,
	"networkchaos.chaos-mesh.org":       experiment,
	"stresschaos.chaos-mesh.org":        experiment,
	"leases.coordination.k8s.io":        {at("Holder", "spec.holderIdentity"), age},
	"storageclasses.storage.k8s.io":     {at("Provisioner", "provisioner"), at("AllowVolumeExpansion", "allowVolumeExpansion"), age},
	"volumeattachments.storage.k8s.io":  {at("PV", "spec.source.persistentVolumeName"), at("Node", "spec.nodeName"), at("Attached", "status.attached"), age},
}

func tableOf(c *call, objects ...*unstructured.Unstructured) *metav1.Table {
	shown, known := columns[c.subset.Resource.GroupResource().String()]
	if !known {
		shown = []column{age}
	}
	table := &metav1.Table{
		TypeMeta: metav1.TypeMeta{APIVersion: metav1.SchemeGroupVersion.String(), Kind: asTable}, ListMeta: metav1.ListMeta{ResourceVersion: offlineVersion},
		ColumnDefinitions: []metav1.TableColumnDefinition{{Name: "Name", Type: "string", Format: "name"}}, Rows: []metav1.TableRow{},
	}
	for _, col := range shown {
		table.ColumnDefinitions = append(table.ColumnDefinitions, metav1.TableColumnDefinition{Name: col.name, Type: "string", Priority: col.priority})
	}
	for _, object := range objects {
		row := metav1.TableRow{Cells: []any{object.GetName()}, Object: runtime.RawExtension{Object: object}}
		for _, col := range shown {
			row.Cells = append(row.Cells, cmp.Or(col.cell(object), "<none>"))
		}
		table.Rows = append(table.Rows, row)
	}
	return table
}

func lastSeen(event *unstructured.Unstructured) string {
	return cmp.Or(textAt(event, "lastTimestamp"), textAt(event, "series.lastObservedTime"), textAt(event, "eventTime"))
}

func ports(service *corev1.Service) string {
	ports := lo.Map(service.Spec.Ports, func(port corev1.ServicePort, _ int) string {
		return fmt.Sprintf("%d/%s", port.Port, port.Protocol)
	})
	return strings.Join(ports, ",")
}

func readyContainers(pod *corev1.Pod) string {
	ready := lo.CountBy(pod.Status.ContainerStatuses, func(container corev1.ContainerStatus) bool { return container.Ready })
	return fmt.Sprintf("%d/%d", ready, len(pod.Spec.Containers))
}

func restarts(pod *corev1.Pod) string { return fmt.Sprint(kube.PodRestarts(pod)) }

func nodeStatus(node *corev1.Node) string {
	ready := slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	})
	return lo.Ternary(ready, "Ready", "NotReady") + lo.Ternary(node.Spec.Unschedulable, ",SchedulingDisabled", "")
}
