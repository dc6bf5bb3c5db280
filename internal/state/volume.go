package state

import (
	"errors"
	"fmt"
	"math"
	"strings"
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

// ResizeRequest changes one volume of a claim, a StatefulSet, a TidbCluster or a Redis.
type ResizeRequest struct {
	Target Ref
	// Size is zero to keep the size.
	Size Size
	// Volume names a claim template, and may be empty where there is only one.
	Volume string
	// Member is a component of a TidbCluster.
	Member                 string
	Class, AttributesClass string
	// Parallel is how many pods change at once; zero means one.
	Parallel     int
	EvictLeaders bool
	// Recreate re-creates even a StatefulSet that an operator or a GitOps tool manages.
	Recreate bool
	// AllowSlower accepts a class change that lowers a disk's IOPS or throughput.
	AllowSlower bool
}

// Subject implements Request.
func (r ResizeRequest) Subject() Ref { return r.Target }

// Command implements Request.
func (r ResizeRequest) Command() string {
	words := []string{"resize", r.Target.String()}
	for _, flag := range [][2]string{
		{"--member", r.Member}, {"--volume", r.Volume}, {"--size", r.Size.String()}, {"--class", r.Class}, {"--attributes-class", r.AttributesClass},
	} {
		if flag[1] != "" {
			words = append(words, flag[0], ShellWord(flag[1]))
		}
	}
	if r.Parallel > 1 {
		words = append(words, fmt.Sprint("--parallel ", r.Parallel))
	}
	if r.EvictLeaders {
		words = append(words, "--evict-leaders")
	}
	if r.Recreate {
		words = append(words, "--recreate")
	}
	if r.AllowSlower {
		words = append(words, "--allow-slower")
	}
	return strings.Join(words, " ")
}

// Validate refuses flags that do not go together.
func (r ResizeRequest) Validate() error {
	switch {
	case r.Size.IsZero() && r.Class == "" && r.AttributesClass == "":
		return fmt.Errorf("say what to change on %s: --size 200Gi, --class or --attributes-class", r.Target)
	case r.Member != "" && r.Target.Kind != KindTidb:
		return fmt.Errorf("--member is for tc/NAME, not %s: drop it", r.Target)
	case r.Volume != "" && r.Target.Kind == KindClaim:
		return fmt.Errorf("%s is one volume already: drop --volume", r.Target)
	case r.EvictLeaders && (r.Target.Kind != KindTidb || r.Member != "tikv"):
		return errors.New("only TiKV has leaders to evict: use --evict-leaders with tc/NAME --member tikv")
	case r.Recreate && r.Target.Kind != KindStatefulSet && r.Target.Kind != KindTidb:
		return fmt.Errorf("--recreate is for sts/NAME and tc/NAME, not %s: drop it", r.Target)
	case r.AllowSlower && r.Class == "":
		return errors.New("--allow-slower goes with --class: add that, or drop it")
	case r.EvictLeaders && r.Parallel > 1:
		return errors.New("leaders are evicted from one store at a time: drop --parallel or --evict-leaders")
	}
	for _, class := range []string{r.Class, r.AttributesClass} {
		if class != "" && !objectName.MatchString(class) {
			return fmt.Errorf("%q is not a class's name: use lower-case letters, digits, dots and dashes", class)
		}
	}
	return nil
}

// UsedPercent rounds up, as df does. It is zero where there are no figures.
func (v Volume) UsedPercent() int {
	if v.TotalBytes <= 0 {
		return 0
	}
	return int(math.Ceil(100 * float64(v.UsedBytes) / float64(v.TotalBytes)))
}
