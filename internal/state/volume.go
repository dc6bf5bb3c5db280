package state

import (
	"math"
	"time"
)

// VolumePhase is how far a claim is from its desired size and class.
type VolumePhase string

// The phases of a volume.
const (
	VolumePending      VolumePhase = "Pending"
	VolumePreparing    VolumePhase = "Preparing"
	VolumeModifying    VolumePhase = "Modifying"
	VolumeModified     VolumePhase = "Modified"
	VolumeCannotModify VolumePhase = "CannotModify"
)

// Volume is one claim. Sizes are quantity strings.
type Volume struct {
	UID string `json:"-"`
	// Mirrored is true for a row from an earlier run.
	Mirrored  bool        `json:"-"`
	Namespace string      `json:"namespace"`
	Claim     string      `json:"claim"`
	Phase     VolumePhase `json:"phase"`
	Requested string      `json:"requested"`
	Capacity  string      `json:"capacity"`
	Reason    string      `json:"reason"`
	Workload  string      `json:"workload,omitempty"`
	// Template is the claim template that the claim came from, and TemplateSize its size there.
	Template     string `json:"template,omitempty"`
	TemplateSize string `json:"templateSize,omitempty"`
	Pod          string `json:"pod,omitempty"`
	Class        string `json:"class,omitempty"`
	// Fixed says why the claim cannot grow; empty when it can, or when its class may not be read.
	Fixed           string `json:"fixed,omitempty"`
	AttributesClass string `json:"attributesClass,omitempty"`
	// Desired is a size that an operation or a TidbCluster asks for, and the claim does not yet.
	Desired string `json:"desired,omitempty"`
	// Cluster names the CloudNativePG Cluster that it belongs to.
	Cluster string `json:"cluster,omitempty"`
	// TidbCluster and Member are set when the claim's size is kept in a TidbCluster.
	TidbCluster string `json:"tidbCluster,omitempty"`
	Member      string `json:"member,omitempty"`
	// Redis is set when it is kept in a Redis resource.
	Redis string `json:"redis,omitempty"`
	// ManagedBy names the operator or GitOps tool whose source holds the claim template.
	ManagedBy string `json:"managedBy,omitempty"`
	// Since is when the phase began; zero when that is not known.
	Since time.Time `json:"since,omitzero"`
	// Failed is true when a change was asked for and will not finish without help.
	Failed bool `json:"failed,omitempty"`
	// UsedBytes of TotalBytes are the kubelet's figures; both are zero where it reports none.
	UsedBytes  int64 `json:"usedBytes,omitempty"`
	TotalBytes int64 `json:"totalBytes,omitempty"`
}

// Key implements Row.
func (v Volume) Key() Key {
	return Key{ID: v.UID, Troubled: v.Failed, Namespace: v.Namespace, Group: v.Workload, Name: v.Claim}
}

// Workloads implements Row.
func (v Volume) Workloads() []Name { return named(v.Namespace, v.Workload) }

// SearchText implements Row.
func (v Volume) SearchText() string {
	return v.Claim + " " + v.Namespace + " " + v.Workload + " " + v.Class + " " + string(v.Phase)
}

// UsedPercent rounds up, as df does. It is zero where there are no figures.
func (v Volume) UsedPercent() int {
	if v.TotalBytes <= 0 {
		return 0
	}
	return int(math.Ceil(100 * float64(v.UsedBytes) / float64(v.TotalBytes)))
}
