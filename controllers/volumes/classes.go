package volumes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/ballast-ops/ballast/controllers/volumes/modifier"
	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/internal/worker"
)

// classEvery is how often a storage class is read again. They are cluster-wide, and a watch
// would mark every row as in doubt for someone with permissions in one namespace.
const classEvery = time.Minute

// classes holds the storage classes that could be read; nil marks one that does not exist.
type classes map[string]*storagev1.StorageClass

// whyFixed says why a PVC cannot grow. Where its class may not be read, only trying tells.
func (known classes) whyFixed(c *claim) string {
	name := namedClass(c)
	class, read := known[name]
	switch {
	case name == "":
		return "it has no storage class"
	case read && class == nil:
		return fmt.Sprintf("its class %s does not exist", name)
	case read && !*cmp.Or(class.AllowVolumeExpansion, new(bool)):
		return fmt.Sprintf("class %s does not allow expansion", name)
	}
	return ""
}

// whyBlocked says why a bound PVC cannot reach a goal.
func (known classes) whyBlocked(c *claim, g goal, modifiers modifier.ByProvisioner) string {
	switch {
	case c.DeletionTimestamp != nil:
		return "it is being deleted"
	case g.shrinks(c) && driverRefuses(c):
		return fmt.Sprintf("its request can only be lowered to a size above the %s that it has", capacityOf(c))
	case g.shrinks(c):
		return fmt.Sprintf("it is %s already, and a volume cannot shrink to %s", requestOf(c), &g.Size)
	case g.raises(c) && known.whyFixed(c) != "":
		return "it cannot grow: " + known.whyFixed(c)
	case g.changesClass(c):
		return known.whyClassBlocked(effectiveClass(c), g.Class, modifiers)
	}
	return ""
}

func (known classes) whyClassBlocked(from, to string, modifiers modifier.ByProvisioner) string {
	if from == "" {
		return "it has no storage class to change from"
	}
	for _, name := range []string{to, from} {
		if class, read := known[name]; !read {
			return fmt.Sprintf("class %s may not be read, and a class change needs its parameters", name)
		} else if class == nil {
			return fmt.Sprintf("class %s does not exist", name)
		}
	}
	switch provisioner := known[to].Provisioner; {
	case known[from].Provisioner != provisioner:
		return fmt.Sprintf("class %s is served by %s and %s by %s, so the data would have to be copied", from, known[from].Provisioner, to, provisioner)
	case modifiers[provisioner] == nil:
		return fmt.Sprintf("nothing can change the class of a %s volume; use --attributes-class if its driver has them", provisioner)
	}
	return ""
}

// add takes in the answer to a read. It leaves out a forbidden class.
func (known classes) add(name string, class *storagev1.StorageClass, err error) error {
	switch {
	case err == nil:
		known[name] = class
	case apierrors.IsNotFound(err):
		known[name] = nil
	case !apierrors.IsForbidden(err):
		return fmt.Errorf("cannot read storage class %s: %w", name, err)
	}
	return nil
}

// readClasses leaves out the classes that may not be read.
func readClasses(ctx context.Context, client *kube.Client, names ...string) (classes, error) {
	known := classes{}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		if name == "" {
			continue
		}
		class, err := client.StorageV1().StorageClasses().Get(ctx, name, metav1.GetOptions{})
		if err := known.add(name, class, err); err != nil {
			return nil, err
		}
	}
	return known, nil
}

// classCache is for rows alone, since it may answer from the mirror.
type classCache struct {
	*Config
	changed func()
	reads   *worker.Queue[string]

	mu sync.Mutex
	// known is replaced, never changed.
	known classes
	asked map[string]bool
}

func newClassCache(config *Config, changed func()) *classCache {
	k := &classCache{Config: config, changed: changed, known: classes{}, asked: map[string]bool{}}
	k.reads = worker.NewQueue(config.Workers, "storage classes", 1, k.read)
	return k
}

// get gives the classes read so far, and has those that are named read.
func (k *classCache) get(names ...string) classes {
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, name := range names {
		if name != "" && !k.asked[name] {
			k.asked[name] = true
			k.reads.Add(name)
		}
	}
	return k.known
}

func (k *classCache) read(ctx context.Context, name string) (time.Duration, error) {
	fetched, class := classes{}, &storagev1.StorageClass{}
	object, _, err := k.Fetch(ctx, k.Client, storagev1.SchemeGroupVersion.WithResource("storageclasses"), state.Name{Name: name})
	if err == nil {
		err = runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, class)
	}
	err = fetched.add(name, class, err)
	if err != nil && k.Client.Link.State().State == state.Offline {
		return 5 * time.Second, nil
	} else if err != nil {
		return 0, err
	}
	class, readable := fetched[name]
	k.mu.Lock()
	last, known := k.known[name]
	changed := readable && (!known || (last == nil) != (class == nil) || class != nil && class.ResourceVersion != last.ResourceVersion)
	if changed {
		k.known = maps.Clone(k.known)
		k.known[name] = class
	}
	k.mu.Unlock()
	if changed {
		k.changed()
	}
	return classEvery, nil
}

// cloud carries class changes to the provider. It is not safe for concurrent use.
type cloud struct {
	client    *kube.Client
	modifiers modifier.ByProvisioner
	opened    map[string]modifier.Modifier
	changes   map[string]modifier.Change
}

func (c *Config) newCloud() *cloud {
	return &cloud{client: c.Client, modifiers: c.Modifiers, opened: map[string]modifier.Modifier{}, changes: map[string]modifier.Change{}}
}

func (k *cloud) prepare(ctx context.Context, c *claim, g goal) (provider modifier.Modifier, change modifier.Change, err error) {
	change, known := k.changes[c.Name]
	if !known {
		if change, err = k.describe(ctx, c, g); err != nil {
			return nil, change, err
		}
		k.changes[c.Name] = change
	}
	if provider = k.opened[change.Provisioner]; provider == nil {
		if provider, err = k.modifiers[change.Provisioner](ctx); err != nil {
			return nil, change, err
		}
		k.opened[change.Provisioner] = provider
	}
	return provider, change, nil
}

func (k *cloud) describe(ctx context.Context, c *claim, g goal) (change modifier.Change, err error) {
	from := effectiveClass(c)
	known, err := readClasses(ctx, k.client, from, g.Class)
	if err != nil {
		return change, err
	}
	if why := known.whyClassBlocked(from, g.Class, k.modifiers); why != "" {
		return change, errors.New(why)
	}
	volume, err := k.client.CoreV1().PersistentVolumes().Get(ctx, c.Spec.VolumeName, metav1.GetOptions{})
	if err != nil {
		return change, fmt.Errorf("a class change needs the disk's id from its PersistentVolume: %w", err)
	}
	to := known[g.Class]
	if volume.Spec.CSI == nil || volume.Spec.CSI.Driver != to.Provisioner {
		return change, fmt.Errorf("its PersistentVolume %s is not one of the driver %s, so its class cannot be changed", volume.Name, to.Provisioner)
	}
	change = modifier.Change{Provisioner: to.Provisioner, Disk: volume.Spec.CSI.VolumeHandle, Zone: zoneOf(volume), From: known[from].Parameters, To: to.Parameters}
	change.AllowSlower = g.AllowSlower
	if g.changesRequest(c) {
		change.Bytes = g.Size.Value()
	}
	return change, nil
}

func zoneOf(volume *corev1.PersistentVolume) string {
	if affinity := volume.Spec.NodeAffinity; affinity != nil && affinity.Required != nil {
		for _, term := range affinity.Required.NodeSelectorTerms {
			for _, match := range term.MatchExpressions {
				if (match.Key == corev1.LabelTopologyZone || match.Key == "topology."+volume.Spec.CSI.Driver+"/zone") && len(match.Values) > 0 {
					return match.Values[0]
				}
			}
		}
	}
	return ""
}
