package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// fileSystem maps a container's paths to paths inside the sandbox's folder.
type fileSystem struct {
	root    string // Holds whatever no volume does.
	workDir string
	mounts  map[string]string
}

func (f fileSystem) hostPath(path string) string {
	if !filepath.IsAbs(path) {
		path = filepath.Join(f.workDir, path)
	}
	path = filepath.Clean(path)
	for dir := path; dir != "/"; dir = filepath.Dir(dir) {
		if host, mounted := f.mounts[dir]; mounted {
			return filepath.Join(host, path[len(dir):])
		}
	}
	return filepath.Join(f.root, path)
}

// mount prepares a starting container's files. What it wrote outside its
// volumes before is lost, as in a real container.
func (n *Node) mount(ctx context.Context, sources podSources, spec *corev1.Container, podDir string) (fileSystem, error) {
	files := fileSystem{
		root:    filepath.Join(podDir, "containers", spec.Name),
		workDir: filepath.Join("/", cmp.Or(spec.WorkingDir, "/data")),
		mounts:  map[string]string{},
	}
	if err := errors.Join(os.RemoveAll(files.root), os.MkdirAll(files.root, 0o700)); err != nil {
		return files, err
	}
	for _, volume := range sources.pod.Spec.Volumes {
		mounts := slices.DeleteFunc(slices.Clone(spec.VolumeMounts), func(m corev1.VolumeMount) bool { return m.Name != volume.Name })
		if len(mounts) == 0 {
			continue
		}
		dir, err := n.prepareVolume(ctx, sources, volume, podDir)
		if err != nil {
			return files, fmt.Errorf("volume %s: %w", volume.Name, err)
		}
		for _, mount := range mounts {
			files.mounts[filepath.Join("/", mount.MountPath)] = filepath.Join(dir, mount.SubPath)
		}
	}
	return files, nil
}

func (n *Node) prepareVolume(ctx context.Context, sources podSources, volume corev1.Volume, podDir string) (string, error) {
	dir := filepath.Join(podDir, "volumes", volume.Name)
	if ref := volume.PersistentVolumeClaim; ref != nil {
		claim, found := n.cluster.Claims.Get(sources.pod.Namespace + "/" + ref.ClaimName)
		if !found || claim.Status.Phase != corev1.ClaimBound {
			return "", fmt.Errorf("claim %s is not bound", ref.ClaimName)
		}
		dir = filepath.Join(n.config.VolumesDir, filepath.Join("/", claim.Spec.VolumeName))
	}
	contents, err := sources.volumeFiles(ctx, volume)
	if err != nil {
		return "", err
	}
	if len(contents) > 0 {
		if err := os.RemoveAll(dir); err != nil {
			return "", err
		}
	}
	for name, text := range contents {
		path := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			return "", err
		}
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			return "", err
		}
	}
	return dir, os.MkdirAll(dir, 0o700)
}

// volumeFiles returns the files that a volume takes from Secrets and ConfigMaps.
func (s podSources) volumeFiles(ctx context.Context, volume corev1.Volume) (map[string]string, error) {
	files := map[string]string{}
	for _, source := range projections(volume) {
		var data map[string]string
		var items []corev1.KeyToPath
		var err error
		if ref := source.Secret; ref != nil {
			items = ref.Items
			data, err = s.secret(ctx, ref.Name, ref.Optional)
		} else if ref := source.ConfigMap; ref != nil && ref.Name != "kube-root-ca.crt" {
			// Every pod names that ConfigMap, which may lag behind a new namespace.
			items = ref.Items
			data, err = s.configMap(ctx, ref.Name, ref.Optional)
		}
		if err != nil {
			return nil, err
		}
		if len(items) == 0 {
			maps.Copy(files, data)
		}
		for _, item := range items {
			if text, found := data[item.Key]; found {
				files[item.Path] = text
			}
		}
	}
	return files, nil
}

func projections(volume corev1.Volume) []corev1.VolumeProjection {
	switch {
	case volume.Projected != nil:
		return volume.Projected.Sources
	case volume.Secret != nil:
		return []corev1.VolumeProjection{{Secret: &corev1.SecretProjection{
			LocalObjectReference: corev1.LocalObjectReference{Name: volume.Secret.SecretName},
			Items:                volume.Secret.Items, Optional: volume.Secret.Optional,
		}}}
	case volume.ConfigMap != nil:
		return []corev1.VolumeProjection{{ConfigMap: &corev1.ConfigMapProjection{
			LocalObjectReference: volume.ConfigMap.LocalObjectReference,
			Items:                volume.ConfigMap.Items, Optional: volume.ConfigMap.Optional,
		}}}
	}
	return nil
}
