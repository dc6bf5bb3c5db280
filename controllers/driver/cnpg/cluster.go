package cnpg

import (
	"cmp"
	"encoding/json"
	"slices"
	"time"

	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
)

const (
	fencedAnnotation      = "cnpg.io/fencedInstances"
	hibernationAnnotation = "cnpg.io/hibernation"
	phaseSwitchover       = "Switchover in progress"
	phaseInPlace          = "Primary instance is being restarted in-place"
)

// cluster is what ballast reads of a Cluster resource.
type cluster struct {
	Metadata metav1.ObjectMeta `json:"metadata"`
	Spec     struct {
		Instances            int    `json:"instances"`
		SmartShutdownTimeout *int   `json:"smartShutdownTimeout"`
		PrimaryUpdateMethod  string `json:"primaryUpdateMethod"`
		// PrimaryUpdateStrategy is "supervised" where the operator leaves the switchover to a person.
		PrimaryUpdateStrategy string `json:"primaryUpdateStrategy"`
		PostgreSQL            struct {
			Synchronous struct {
				Number         int    `json:"number"`
				DataDurability string `json:"dataDurability"`
			} `json:"synchronous"`
		} `json:"postgresql"`
		Replica *struct {
			Enabled *bool  `json:"enabled"`
			Primary string `json:"primary"`
			Self    string `json:"self"`
		} `json:"replica"`
	} `json:"spec"`
	Status struct {
		Phase          string `json:"phase"`
		CurrentPrimary string `json:"currentPrimary"`
		TargetPrimary  string `json:"targetPrimary"`
		Certificates   struct {
			ServerCASecret string `json:"serverCASecret"`
		} `json:"certificates"`
		Conditions []metav1.Condition `json:"conditions"`
	} `json:"status"`
}

func decode(object *unstructured.Unstructured) (c cluster) {
	// A field of another type is left empty.
	text, _ := object.MarshalJSON()
	_ = json.Unmarshal(text, &c)
	return c
}

// trimCluster drops the rest of the spec, which may hold SQL and passwords.
func trimCluster(object *unstructured.Unstructured) *unstructured.Unstructured {
	c := decode(object)
	object.Object["spec"] = lo.Must(runtime.DefaultUnstructuredConverter.ToUnstructured(&c.Spec))
	object.Object["status"] = lo.Must(runtime.DefaultUnstructuredConverter.ToUnstructured(&c.Status))
	return object
}

// isReplica is true of a cluster that follows another.
func (c cluster) isReplica() bool {
	replica := c.Spec.Replica
	if replica == nil || replica.Enabled != nil {
		return replica != nil && *replica.Enabled
	}
	return replica.Primary != "" && replica.Primary != cmp.Or(replica.Self, c.Metadata.Name)
}

func (c cluster) fences(pod string) bool {
	var fenced []string
	_ = json.Unmarshal([]byte(c.Metadata.Annotations[fencedAnnotation]), &fenced) // the operator ignores what does not parse
	return slices.Contains(fenced, pod) || slices.Contains(fenced, "*")
}

// standbysNeeded is how many synchronous standbys a commit waits for, whatever happens to them.
// minSyncReplicas is no such floor: the operator lowers it to the replicas that are ready.
func (c cluster) standbysNeeded() int {
	synchronous := c.Spec.PostgreSQL.Synchronous
	return lo.Ternary(synchronous.DataDurability == "preferred", 0, synchronous.Number)
}

var plannedPhases = []string{
	phaseSwitchover, "Setting up primary", "Creating a new replica", "Upgrading cluster", "Upgrading Postgres major version", "Applying configuration",
	"Online upgrade in progress", phaseInPlace, "Primary instance is being restarted without a switchover",
	"Promoting to primary cluster",
}

// plannedLimit keeps a phase that is stuck from excusing what it has broken.
const plannedLimit = 15 * time.Minute

func (c cluster) planned(now time.Time) string {
	ready := meta.FindStatusCondition(c.Status.Conditions, "Ready")
	stuck := ready != nil && ready.Status == metav1.ConditionFalse && now.Sub(ready.LastTransitionTime.Time) > plannedLimit
	if stuck || !slices.Contains(plannedPhases, c.Status.Phase) {
		return ""
	}
	return "CloudNativePG: " + c.Status.Phase
}
