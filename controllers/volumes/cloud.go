package volumes

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ballast-ops/ballast/controllers/volumes/modifier"
	"github.com/ballast-ops/ballast/internal/kube"
)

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
