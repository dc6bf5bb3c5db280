package mirror

import (
	"slices"
	"strings"

	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
)

// fields is a tree of JSON field names. It passes through arrays, and nil keeps a value whole.
type fields map[string]fields

// keep builds a tree from dotted paths. After a colon come several endings, parted by spaces.
func keep(paths ...string) fields {
	tree := fields{}
	for _, path := range paths {
		stem, endings, _ := strings.Cut(path, ":")
		for ending := range strings.SplitSeq(strings.TrimSpace(endings), " ") {
			at, names := tree, strings.Split(strings.Trim(stem+"."+ending, "."), ".")
			for _, name := range names[:len(names)-1] {
				if at[name] == nil {
					at[name] = fields{}
				}
				at = at[name]
			}
			at[names[len(names)-1]] = nil
		}
	}
	return tree
}

func each(stems []string, endings string) []string {
	return lo.Map(stems, func(stem string, _ int) string { return stem + ":" + endings })
}

func podSpec(at string) []string {
	return append(
		each([]string{at + ".containers", at + ".initContainers"}, "name image ports resources volumeMounts env.name env.valueFrom envFrom"),
		at+": nodeName nodeSelector hostNetwork hostname subdomain serviceAccountName restartPolicy priorityClassName tolerations",
		at+".volumes: name persistentVolumeClaim emptyDir configMap.name secret.secretName",
	)
}

func workload(more ...string) fields {
	return kind(slices.Concat(podSpec("spec.template.spec"), more, []string{
		"spec: replicas selector template.metadata.labels",
		"status: replicas readyReplicas availableReplicas updatedReplicas currentReplicas currentRevision updateRevision observedGeneration",
	})...)
}

// kind adds what is kept of every object.
func kind(paths ...string) fields {
	return keep(append([]string{
		": apiVersion kind",
		"metadata: name namespace uid resourceVersion generation creationTimestamp deletionTimestamp labels annotations ownerReferences finalizers",
		"status: phase conditions.type conditions.status conditions.reason conditions.lastTransitionTime",
	}, paths...)...)
}

func chaos(spec string) fields {
	return kind(spec, "status: experiment active time")
}

var containerStates = []string{
	"status.containerStatuses.state", "status.containerStatuses.lastState",
	"status.initContainerStatuses.state", "status.initContainerStatuses.lastState",
}

// allowed lists what may be stored of each resource. Free text, in which a program may echo a
// password, is left out unless a view needs it.
var allowed = map[string]fields{
	"pods": kind(slices.Concat(
		podSpec("spec"),
		each([]string{"status.containerStatuses", "status.initContainerStatuses"}, "name ready started restartCount image"),
		each(containerStates, "running waiting.reason terminated.reason terminated.exitCode terminated.startedAt terminated.finishedAt"),
		[]string{"status: reason podIP podIPs hostIP startTime qosClass"},
	)...),
	"statefulsets.apps": workload("spec: serviceName podManagementPolicy updateStrategy ordinals persistentVolumeClaimRetentionPolicy",
		"spec.volumeClaimTemplates: metadata.name metadata.labels spec"),
	"deployments.apps": workload("spec: strategy paused"),
	"replicasets.apps": workload(),
	"daemonsets.apps":  workload("status: desiredNumberScheduled numberReady"),
	"jobs.batch":       workload("spec: completions parallelism", "status: active succeeded failed startTime completionTime"),
	"services":         kind("spec", "status.loadBalancer"),
	"nodes":            kind("spec: unschedulable taints podCIDR providerID", "status: addresses allocatable capacity nodeInfo"),
	"events":           kind(": involvedObject reason type count firstTimestamp lastTimestamp eventTime series source"),

	"persistentvolumeclaims": kind("spec", "status"),
	"persistentvolumes": kind("status: reason",
		"spec: capacity accessModes claimRef persistentVolumeReclaimPolicy storageClassName volumeAttributesClassName volumeMode nodeAffinity",
		"spec.csi: driver volumeHandle fsType"),
	"storageclasses.storage.k8s.io":    kind(": provisioner reclaimPolicy allowVolumeExpansion volumeBindingMode"),
	"volumeattachments.storage.k8s.io": kind("spec: attacher nodeName source.persistentVolumeName", "status.attached"),
	"leases.coordination.k8s.io":       kind("spec"),

	"certificatesigningrequests.certificates.k8s.io": kind("spec: signerName username usages expirationSeconds"),
	"endpointslices.discovery.k8s.io":                kind(": addressType endpoints ports"),

	// The whole spec of these three is needed to tell whether it was edited.
	"podchaos.chaos-mesh.org":     chaos("spec"),
	"networkchaos.chaos-mesh.org": chaos("spec"),
	"stresschaos.chaos-mesh.org":  chaos("spec"),
	"schedules.chaos-mesh.org":    chaos("spec: schedule type concurrencyPolicy historyLimit startingDeadlineSeconds podChaos networkChaos stressChaos"),

	"redis.operators.cloud.tencent.com":               kind("spec: mode size", "status.conditions.message"),
	"instancesets.workloads.kubeblocks.io":            kind("spec: roles replicas"),
	"replicatedstatemachines.workloads.kubeblocks.io": kind("spec: roles replicas"),
	"tidbclusters.pingcap.com": kind(append(
		each([]string{"spec.pd", "spec.tikv", "spec.tidb", "spec.tiflash", "spec.ticdc", "spec.pump", "spec.tiproxy"},
			"replicas storageClassName volumeAttributesClassName requests limits storageVolumes storageClaims"),
		"spec: version paused enablePVCReplace tlsCluster")...),
}

var (
	anyKind    = kind()
	otherChaos = chaos("spec: action duration mode selector remoteCluster")
	// journal is for the one kind of ConfigMap whose data ballast wrote itself.
	journal = kind("data")
)

// strip removes from a decoded object all that may not be stored.
func strip(resource schema.GroupVersionResource, object map[string]any) {
	metadata, _ := object["metadata"].(map[string]any)
	labels, _ := metadata["labels"].(map[string]any)
	data, _ := object["data"].(map[string]any)
	tree := fieldsOf(resource)
	if resource.GroupResource().String() == "configmaps" && labels[state.JournalLabel] != nil && data[state.JournalKey] != nil {
		tree, object["data"] = journal, map[string]any{state.JournalKey: data[state.JournalKey]}
	}
	tree.prune(object)
	annotations, _ := metadata["annotations"].(map[string]any)
	for name, value := range annotations {
		if text, isText := value.(string); isText && kube.IsPlainAnnotation(name) {
			annotations[name] = state.HideSecrets(text)
		} else {
			delete(annotations, name)
		}
	}
}

// prune reports whether value has the shape that the tree expects. Any other is not stored.
func (tree fields) prune(value any) bool {
	if tree == nil {
		return true
	}
	switch value := value.(type) {
	case []any:
		return !slices.ContainsFunc(value, func(item any) bool { return !tree.prune(item) })
	case map[string]any:
		for name, item := range value {
			if branch, kept := tree[name]; !kept || !branch.prune(item) {
				delete(value, name)
			}
		}
		return true
	}
	return false
}

// Keeps reports whether the field at a dotted path is stored.
func Keeps(resource schema.GroupVersionResource, path string) bool {
	tree := fieldsOf(resource)
	for name := range strings.SplitSeq(path, ".") {
		branch, kept := tree[name]
		if !kept || branch == nil {
			return kept
		}
		tree = branch
	}
	return false
}

func fieldsOf(resource schema.GroupVersionResource) fields {
	if tree, known := allowed[resource.GroupResource().String()]; known {
		return tree
	} else if resource.Group == "chaos-mesh.org" {
		return otherChaos
	}
	return anyKind
}
