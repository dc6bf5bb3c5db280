package volumes

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/utils/ptr"

	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
)

// manifest is a StatefulSet both ways: typed to be read, and whole to be written, so that fields
// newer than this program survive.
type manifest struct {
	*appsv1.StatefulSet
	whole *unstructured.Unstructured
}

func manifestOf(whole *unstructured.Unstructured) (manifest, error) {
	m := manifest{&appsv1.StatefulSet{}, whole}
	return m, runtime.DefaultUnstructuredConverter.FromUnstructured(whole.Object, m.StatefulSet)
}

func templateOf(set *appsv1.StatefulSet, volume string) *claim {
	if at := slices.IndexFunc(set.Spec.VolumeClaimTemplates, func(t claim) bool { return t.Name == volume }); at >= 0 {
		return &set.Spec.VolumeClaimTemplates[at]
	}
	return nil
}

// changesTemplate reports whether new PVCs would not yet be as the goal has them.
func (g goal) changesTemplate(template *claim) bool {
	return !g.Size.IsZero() && g.Size.Cmp(*requestOf(template)) != 0 || g.Class != "" && g.Class != namedClass(template) || g.changesAttributes(template)
}

// successor is the StatefulSet to create: the same, but for one claim template.
func (m manifest) successor(volume string, g goal) (*unstructured.Unstructured, error) {
	next := m.whole.DeepCopy()
	unstructured.RemoveNestedField(next.Object, "status")
	for _, field := range []string{"uid", "resourceVersion", "generation", "creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds", "managedFields", "finalizers"} {
		unstructured.RemoveNestedField(next.Object, "metadata", field)
	}
	at := slices.IndexFunc(m.Spec.VolumeClaimTemplates, func(t claim) bool { return t.Name == volume })
	templates, _, err := unstructured.NestedSlice(next.Object, "spec", "volumeClaimTemplates")
	if at < 0 || err != nil {
		return nil, fmt.Errorf("sts/%s has no claim template %s", m.Name, volume)
	}
	template, _ := templates[at].(map[string]any)
	set := func(value string, path ...string) {
		if value != "" {
			err = errors.Join(err, unstructured.SetNestedField(template, value, path...))
		}
	}
	if !g.Size.IsZero() {
		set(g.Size.String(), "spec", "resources", "requests", "storage")
	}
	set(g.Class, "spec", "storageClassName")
	set(g.AttributesClass, "spec", "volumeAttributesClassName")
	if g.Class != "" {
		unstructured.RemoveNestedField(template, "metadata", "annotations", "volume.beta.kubernetes.io/storage-class")
	}
	return next, errors.Join(err, unstructured.SetNestedSlice(next.Object, templates, "spec", "volumeClaimTemplates"))
}

// checksum covers the part of the spec that a ControllerRevision does not: with fewer replicas, a
// StatefulSet may delete PVCs. The pod template stays out, since it may hold a password.
func (m manifest) checksum() string {
	spec := m.Spec.DeepCopy()
	spec.Template = appsv1.StatefulSetSpec{}.Template
	text, _ := json.Marshal(spec) // API types always encode
	return fmt.Sprintf("%.16x", sha256.Sum256(append(text, m.UID...)))
}

// matches checks the pod template against the cluster's own record of what the pods run.
func (m manifest) matches(revision *appsv1.ControllerRevision) error {
	var recorded appsv1.StatefulSet
	if err := json.Unmarshal(revision.Data.Raw, &recorded); err != nil {
		return fmt.Errorf("ControllerRevision %s cannot be read: %w", revision.Name, err)
	}
	owner := metav1.GetControllerOf(revision)
	if owner != nil && owner.UID != m.UID || !strings.HasPrefix(revision.Name, m.Name+"-") {
		return fmt.Errorf("ControllerRevision %s belongs to something else", revision.Name)
	}
	if !equality.Semantic.DeepEqual(recorded.Spec.Template, m.Spec.Template) {
		return fmt.Errorf("its pod template differs from ControllerRevision %s, so its pods would restart", revision.Name)
	}
	return nil
}

// survives checks that the pods would be left alone by the StatefulSet as it was admitted. A
// policy may copy the trial's name into the template, which is no change.
func (m manifest) survives(admitted manifest) error {
	text, _ := json.Marshal(admitted.Spec) // API types always encode
	var spec appsv1.StatefulSetSpec
	if err := json.Unmarshal(bytes.ReplaceAll(text, []byte(admitted.Name), []byte(m.Name)), &spec); err != nil {
		return err
	}
	switch {
	case !equality.Semantic.DeepEqual(spec.Template, m.Spec.Template):
		return errors.New("an admission webhook or policy would change its pod template, so its pods would restart")
	case ptr.Deref(spec.Replicas, 1) < ptr.Deref(m.Spec.Replicas, 1):
		return fmt.Errorf("an admission webhook or policy would scale it down to %d", ptr.Deref(spec.Replicas, 1))
	}
	return nil
}

const (
	savedPrefix = "ballast-saved-"
	// The Secret's type is the version of its format.
	savedType = corev1.SecretType("ballast.ops/statefulset.v1")
	savedKey  = "statefulset.json"
)

var (
	errNoCopy      = errors.New("no saved copy of it exists")
	errForeignCopy = errors.New("is not a StatefulSet that this ballast saved")
)

func (r *recreation) secretName() string { return savedPrefix + r.set.Name }

// save gives the Secret no owner, so that no other deletion can take the only copy with it.
func (r *recreation) save(ctx context.Context, live manifest) error {
	text, err := live.whole.MarshalJSON()
	if err != nil {
		return err
	}
	secrets := r.client.CoreV1().Secrets(r.set.Namespace)
	secret := &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: r.secretName(), Labels: map[string]string{kube.ManagedByLabel: kube.FieldManager}},
		Type:       savedType, Immutable: new(true), Data: map[string][]byte{savedKey: text},
	}
	if _, err = secrets.Create(ctx, secret, metav1.CreateOptions{}); !apierrors.IsAlreadyExists(err) {
		return err
	}
	saved, err := r.load(ctx)
	if err != nil || saved.ResourceVersion == live.ResourceVersion {
		return err
	}
	if err = secrets.Delete(ctx, secret.Name, metav1.DeleteOptions{}); err == nil {
		_, err = secrets.Create(ctx, secret, metav1.CreateOptions{})
	}
	return err
}

func (r *recreation) load(ctx context.Context) (manifest, error) {
	secret, err := r.client.CoreV1().Secrets(r.set.Namespace).Get(ctx, r.secretName(), metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return manifest{}, errNoCopy
	} else if err != nil {
		return manifest{}, err
	}
	whole := &unstructured.Unstructured{}
	// The decoder's error would quote the Secret.
	if secret.Type == savedType && whole.UnmarshalJSON(secret.Data[savedKey]) == nil && kube.NameOf(whole) == r.set {
		if saved, err := manifestOf(whole); err == nil {
			return saved, nil
		}
	}
	return manifest{}, fmt.Errorf("secret/%s %w", secret.Name, errForeignCopy)
}

// discard removes the saved copy, which holds the whole spec with any password in it.
func (r *recreation) discard(ctx context.Context) error {
	secrets := r.client.CoreV1().Secrets(r.set.Namespace)
	secret, err := secrets.Get(ctx, r.secretName(), metav1.GetOptions{})
	if err == nil && secret.Type == savedType {
		err = secrets.Delete(ctx, secret.Name, metav1.DeleteOptions{})
	}
	if err != nil && !apierrors.IsNotFound(err) {
		return fmt.Errorf("the saved copy of sts/%s is left behind: %w; remove it with %s", r.set.Name, err, r.deleteSavedHint())
	}
	return nil
}

func (r *recreation) deleteSavedHint() string {
	return state.Kubectl("delete secret").With(r.secretName()).In(r.set.Namespace).Hint()
}
