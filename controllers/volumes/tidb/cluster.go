// Package tidb reads the volumes of a TidbCluster, edits them, and asks PD to move leaders.
package tidb

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/ballast-ops/ballast/controllers/workload"
	"github.com/ballast-ops/ballast/internal/state"
)

// Resource is that of TidbClusters.
var Resource = schema.GroupVersionResource{Group: "pingcap.com", Version: "v1alpha1", Resource: "tidbclusters"}

// Members lists the components that can have volumes.
func Members() []string { return []string{"pd", "tikv", "tidb", "tiflash", "ticdc", "pump", "tiproxy"} }

// Cluster is the part of a TidbCluster that ballast reads.
type Cluster struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		Paused           bool `json:"paused,omitempty"`
		EnablePVCReplace bool `json:"enablePVCReplace,omitempty"`
		TLSCluster       struct {
			Enabled bool `json:"enabled,omitempty"`
		} `json:"tlsCluster"`
		PD      *member `json:"pd,omitempty"`
		TiKV    *member `json:"tikv,omitempty"`
		TiDB    *member `json:"tidb,omitempty"`
		TiFlash *member `json:"tiflash,omitempty"`
		TiCDC   *member `json:"ticdc,omitempty"`
		Pump    *member `json:"pump,omitempty"`
		TiProxy *member `json:"tiproxy,omitempty"`
	} `json:"spec"`
	Status struct {
		TiKV struct {
			Stores map[string]struct {
				PodName     string `json:"podName"`
				State       string `json:"state"`
				LeaderCount int    `json:"leaderCount"`
			} `json:"stores,omitempty"`
			EvictLeader map[string]struct{} `json:"evictLeader,omitempty"`
		} `json:"tikv"`
	} `json:"status,omitzero"`

	whole map[string]any
}

type classNames struct {
	Class           string `json:"storageClassName,omitempty"`
	AttributesClass string `json:"volumeAttributesClassName,omitempty"`
}

// storage keeps a size as it was written, which may be a number or not a size at all.
type storage struct {
	Storage json.RawMessage `json:"storage,omitempty"`
}

type member struct {
	classNames
	Requests           storage `json:"requests"`
	Limits             storage `json:"limits"`
	EvictLeaderTimeout string  `json:"evictLeaderTimeout,omitempty"`
	StorageVolumes     []struct {
		classNames
		Name string          `json:"name"`
		Size json.RawMessage `json:"storageSize,omitempty"`
	} `json:"storageVolumes,omitempty"`
	StorageClaims []struct {
		classNames
		Resources struct {
			Requests storage `json:"requests"`
		} `json:"resources"`
	} `json:"storageClaims,omitempty"`
}

// Decode reads a TidbCluster.
func Decode(object *unstructured.Unstructured) (*Cluster, error) {
	text, err := object.MarshalJSON()
	cluster := &Cluster{}
	if err == nil {
		err = json.Unmarshal(text, cluster)
	}
	if err != nil {
		return nil, fmt.Errorf("tc/%s cannot be read: %w", object.GetName(), err)
	}
	cluster.whole = object.Object
	return cluster, nil
}

// PhaseOf gives a member's phase as the operator last reported it.
func (c *Cluster) PhaseOf(member string) string {
	phase, _, _ := unstructured.NestedString(c.whole, "status", member, "phase")
	return phase
}

// Trim keeps what Volumes reads, and so no configuration or environment value.
func Trim(object *unstructured.Unstructured) *unstructured.Unstructured {
	cluster, err := Decode(object)
	unstructured.RemoveNestedField(object.Object, "spec")
	unstructured.RemoveNestedField(object.Object, "status")
	if err == nil {
		var spec map[string]any
		if text, err := json.Marshal(cluster.Spec); err == nil && json.Unmarshal(text, &spec) == nil {
			object.Object["spec"] = spec
		}
	}
	return object
}

// Volume is what a TidbCluster asks of one claim template.
type Volume struct {
	Member string
	// Name is the claim template's.
	Name string
	Size resource.Quantity
	// An empty class keeps the claims' own.
	Class, AttributesClass string
	// Invalid names the field whose size cannot be read.
	Invalid error

	// base points at the object that holds the classes, and sizePath from there to the size.
	base, sizePath string
	written        json.RawMessage
	// listedAs is the name of an extra volume in its list.
	listedAs string
}

var listIndex = regexp.MustCompile(`/(\d+)`)

// field names where the size is kept.
func (v Volume) field() string {
	return strings.ReplaceAll(listIndex.ReplaceAllString(v.base+v.sizePath, "[$1]"), "/", ".")[1:]
}

// StatefulSet names the StatefulSet of a member.
func (c *Cluster) StatefulSet(member string) string { return c.Name + "-" + member }

func (c *Cluster) member(name string) *member {
	spec := &c.Spec
	return map[string]*member{
		"pd": spec.PD, "tikv": spec.TiKV, "tidb": spec.TiDB, "tiflash": spec.TiFlash, "ticdc": spec.TiCDC, "pump": spec.Pump, "tiproxy": spec.TiProxy,
	}[name]
}

// Volumes lists the desired volumes of one member, the main one first.
func (c *Cluster) Volumes(name string) (volumes []Volume) {
	m := c.member(name)
	if m == nil {
		return nil
	}
	add := func(v Volume, names classNames) {
		v.Member, v.Class, v.AttributesClass = name, names.Class, names.AttributesClass
		size, err := state.ParseSize(strings.Trim(string(v.written), `"`))
		if err != nil {
			v.Invalid = fmt.Errorf("%s of tc/%s: %w", v.field(), c.Name, err)
		}
		v.Size = size.From(resource.Quantity{})
		volumes = append(volumes, v)
	}
	base := "/spec/" + name
	if name == "tiflash" {
		for i, claim := range m.StorageClaims {
			add(Volume{Name: fmt.Sprint("data", i), base: fmt.Sprint(base, "/storageClaims/", i), sizePath: "/resources/requests/storage", written: claim.Resources.Requests.Storage}, claim.classNames)
		}
		return volumes
	}
	main := map[string]string{"pd": "pd", "tikv": "tikv", "tiproxy": "tiproxy", "pump": "data"}[name]
	if main != "" && m.Requests.Storage != nil {
		add(Volume{Name: main, base: base, sizePath: "/requests/storage", written: m.Requests.Storage}, m.classNames)
	}
	for i, extra := range m.StorageVolumes {
		add(Volume{Name: name + "-" + extra.Name, listedAs: extra.Name, base: fmt.Sprint(base, "/storageVolumes/", i), sizePath: "/storageSize", written: extra.Size},
			classNames{cmp.Or(extra.Class, m.Class), cmp.Or(extra.AttributesClass, m.AttributesClass)})
	}
	return volumes
}

// Choose finds the volume that a user means. Either name may be empty if one choice is left.
func (c *Cluster) Choose(memberName, volumeName string) (Volume, error) {
	var matching []Volume
	var all, choices []string
	for _, name := range Members() {
		for _, v := range c.Volumes(name) {
			flags := fmt.Sprintf("--member %s --volume %s", name, v.Name)
			all = append(all, flags)
			if (memberName == "" || memberName == name) && slices.Contains([]string{"", v.Name, v.listedAs}, volumeName) {
				matching, choices = append(matching, v), append(choices, flags)
			}
		}
	}
	switch {
	case len(matching) == 1:
		return matching[0], nil
	case len(all) == 0:
		return Volume{}, fmt.Errorf("tc/%s has no volumes", c.Name)
	case len(matching) == 0:
		return Volume{}, fmt.Errorf("tc/%s has no such volume; choose one of: %s", c.Name, strings.Join(all, ", "))
	}
	return Volume{}, fmt.Errorf("tc/%s has several volumes; choose one of: %s", c.Name, strings.Join(choices, ", "))
}

type patchStep struct {
	Op    string          `json:"op"`
	Path  string          `json:"path"`
	Value json.RawMessage `json:"value"`
}

func quoted(text string) json.RawMessage {
	encoded, _ := json.Marshal(text) // a string always encodes
	return encoded
}

// Patch gives the JSON patch that changes one volume and fails if it was edited meanwhile, or nil
// if there is nothing to change. Zero values keep what is there.
func (c *Cluster) Patch(v Volume, size resource.Quantity, class, attributesClass string) []byte {
	var steps []patchStep
	if !size.IsZero() && (v.Invalid != nil || size.Cmp(v.Size) != 0) {
		if v.written != nil {
			steps = append(steps, patchStep{"test", v.base + v.sizePath, v.written})
		}
		steps = append(steps, patchStep{"add", v.base + v.sizePath, quoted(size.String())})
	}
	if class != "" && class != v.Class {
		steps = append(steps, patchStep{"add", v.base + "/storageClassName", quoted(class)})
	}
	if attributesClass != "" && attributesClass != v.AttributesClass {
		steps = append(steps, patchStep{"add", v.base + "/volumeAttributesClassName", quoted(attributesClass)})
	}
	if len(steps) == 0 {
		return nil
	}
	guards := []patchStep{{"test", "/metadata/uid", quoted(string(c.UID))}}
	if v.listedAs != "" {
		guards = append(guards, patchStep{"test", v.base + "/name", quoted(v.listedAs)})
	}
	patch, _ := json.Marshal(append(guards, steps...)) // every value came from valid JSON
	return patch
}

// Followers names the extra volumes that take their class, or their attributes class, from v.
func (c *Cluster) Followers(v Volume, attributes bool) (names []string) {
	if v.base != "/spec/"+v.Member {
		return nil
	}
	for _, extra := range c.member(v.Member).StorageVolumes {
		if attributes && extra.AttributesClass == "" || !attributes && extra.Class == "" {
			names = append(names, v.Member+"-"+extra.Name)
		}
	}
	return names
}

// CapsTiKV reports whether TiKV is told a capacity of its own, which a larger disk does not raise.
func (c *Cluster) CapsTiKV() bool { return c.Spec.TiKV != nil && c.Spec.TiKV.Limits.Storage != nil }

// EvictLeaderTimeout is how long to wait for a store's leaders to leave, with the operator's default.
func (c *Cluster) EvictLeaderTimeout() time.Duration {
	if c.Spec.TiKV != nil {
		if timeout, err := time.ParseDuration(c.Spec.TiKV.EvictLeaderTimeout); err == nil {
			return timeout
		}
	}
	return 1500 * time.Minute
}

// StoreOf gives a pod's store as the operator last reported it.
func (c *Cluster) StoreOf(pod string) (found Store, ok bool) {
	for id, store := range c.Status.TiKV.Stores {
		if store.PodName == pod && !found.Up {
			_, evicting := c.Status.TiKV.EvictLeader[pod]
			found, ok = Store{ID: id, Up: store.State == "Up", Leaders: store.LeaderCount, Evicting: evicting}, true
		}
	}
	return found, ok
}

// Members gives the stores as the operator last saw them.
func (c *Cluster) Members() (members []workload.Member) {
	for _, id := range slices.Sorted(maps.Keys(c.Status.TiKV.Stores)) {
		store := c.Status.TiKV.Stores[id]
		members = addMember(members, store.PodName, store.State)
	}
	return members
}
