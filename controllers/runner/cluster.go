package runner

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
)

const (
	journalPrefix    = "ballast-"
	cancelAnnotation = "ballast.ops/cancelled-by"
)

// journalPermissions are what any operation needs in its namespace.
var journalPermissions = []kube.Permission{
	{Verb: "list", Resource: "configmaps"}, {Verb: "get", Resource: "configmaps"},
	{Verb: "create", Resource: "configmaps"}, {Verb: "patch", Resource: "configmaps"},
	{Verb: "get", Group: "coordination.k8s.io", Resource: "leases"},
	{Verb: "create", Group: "coordination.k8s.io", Resource: "leases"},
	{Verb: "update", Group: "coordination.k8s.io", Resource: "leases"},
}

// configMapStore keeps each journal in a ConfigMap beside its target, and locks with Leases.
type configMapStore struct {
	client *kube.Client
	locker *kube.Locker
}

func lockName(workload string) string {
	if len(workload) > 200 {
		workload = fmt.Sprintf("%x", sha256.Sum256([]byte(workload)))
	}
	return "ballast-lock-" + workload
}

func journalName(stored *corev1.ConfigMap) state.Name {
	return state.Name{Namespace: stored.Namespace, Name: strings.TrimPrefix(stored.Name, journalPrefix)}
}

func fromConfigMap(stored *corev1.ConfigMap) (*Journal, error) {
	journal, err := decodeJournal(journalName(stored), []byte(stored.Data[state.JournalKey]))
	if err == nil {
		journal.uid, journal.cancelledBy = stored.UID, state.Sanitize(stored.Annotations[cancelAnnotation])
		journal.resourceVersion = stored.ResourceVersion
	}
	return journal, err
}

func (s configMapStore) list(ctx context.Context, namespace string) ([]*Journal, error) {
	stored, err := s.client.CoreV1().ConfigMaps(namespace).List(ctx, metav1.ListOptions{LabelSelector: state.JournalLabel})
	if err != nil {
		return nil, err
	}
	return lo.Compact(lo.Map(stored.Items, func(item corev1.ConfigMap, _ int) *Journal { return listed(fromConfigMap(&item)) })), nil
}

func (s configMapStore) get(ctx context.Context, name state.Name) (*Journal, error) {
	stored, err := s.client.CoreV1().ConfigMaps(name.Namespace).Get(ctx, journalPrefix+name.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, errNoJournal
	} else if err != nil {
		return nil, err
	}
	return fromConfigMap(stored)
}

func (s configMapStore) create(ctx context.Context, journal *Journal) error {
	text := lo.Must(json.Marshal(journal))
	maps, name := s.client.CoreV1().ConfigMaps(journal.Name.Namespace), journalPrefix+journal.Name.Name
	stored, err := maps.Create(ctx, &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{state.JournalLabel: journal.Kind, kube.ManagedByLabel: kube.FieldManager}},
		Data:       map[string]string{state.JournalKey: string(text)},
	}, metav1.CreateOptions{})
	if apierrors.IsAlreadyExists(err) { // an earlier try arrived, and its reply did not
		stored, err = maps.Get(ctx, name, metav1.GetOptions{})
	}
	if err == nil {
		journal.uid, journal.resourceVersion = stored.UID, stored.ResourceVersion
	}
	return err
}

func (s configMapStore) patch(ctx context.Context, name state.Name, patch corev1.ConfigMap) (*corev1.ConfigMap, error) {
	body := lo.Must(json.Marshal(patch))
	stored, err := s.client.CoreV1().ConfigMaps(name.Namespace).Patch(ctx, journalPrefix+name.Name, types.MergePatchType, body, metav1.PatchOptions{})
	if apierrors.IsNotFound(err) {
		return nil, errNoJournal
	}
	return stored, err
}

func (s configMapStore) save(ctx context.Context, journal *Journal) (string, error) {
	text := lo.Must(json.Marshal(journal))
	patch := corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{ResourceVersion: journal.resourceVersion}, Data: map[string]string{state.JournalKey: string(text)}}
	stored, err := s.patch(ctx, journal.Name, patch)
	if err != nil {
		return "", err
	}
	journal.resourceVersion = stored.ResourceVersion
	return state.Sanitize(stored.Annotations[cancelAnnotation]), nil
}

func (s configMapStore) askToCancel(ctx context.Context, name state.Name) error {
	_, err := s.patch(ctx, name, corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{cancelAnnotation: kube.Person()}}})
	return err
}

func (s configMapStore) remove(ctx context.Context, name state.Name) error {
	return s.client.CoreV1().ConfigMaps(name.Namespace).Delete(ctx, journalPrefix+name.Name, metav1.DeleteOptions{})
}

func (s configMapStore) lock(ctx context.Context, workload state.Name, purpose string, waiting func(*kube.HeldError)) (heldLock, error) {
	workload.Name = lockName(workload.Name)
	if waiting == nil {
		return s.locker.Try(ctx, workload, purpose)
	}
	return s.locker.Acquire(ctx, workload, purpose, waiting)
}
