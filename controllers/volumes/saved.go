package volumes

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
)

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
