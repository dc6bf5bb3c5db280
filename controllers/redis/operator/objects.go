package operator

import (
	"cmp"
	"context"
	"maps"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/ballast-ops/ballast/controllers/driver/redis/pods"
	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/worker"
)

// owned is a resource's objects as they are now. Those that do not exist are nil, or absent.
type owned struct {
	client *kube.Client
	// wanted is the password that the resource asks for.
	wanted           string
	password, config *corev1.Secret
	sets             map[string]*appsv1.StatefulSet // by role, of either mode
	services         map[string]*corev1.Service     // by name
	pods             []*corev1.Pod                  // from the cache
	budgets          []policyv1.PodDisruptionBudget // all in the namespace
	budgetsUnread    error
}

// getOwned reads one object. One that is not the resource's is in the way, unless it is an
// orphan that carries the label the resource would give it.
func getOwned[T any, P interface {
	*T
	metav1.Object
}](ctx context.Context, r *redisResource, kind, name, app string, get func(context.Context, string, metav1.GetOptions) (P, error)) (P, error) {
	object, err := get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return nil, kube.IgnoreNotFound(err)
	}
	owner := metav1.GetControllerOf(object)
	if owner != nil && owner.UID == r.UID || owner == nil && object.GetLabels()["app"] == app && object.GetAnnotations()["cloud.tencent.com"] == "true" {
		return object, nil
	}
	return nil, worker.Terminalf("%s %s exists and does not belong to this resource: remove it, or choose another name", kind, name)
}

func readOwned(ctx context.Context, client *kube.Client, r *redisResource) (*owned, error) {
	o := &owned{client: client, wanted: r.Spec.Global.Password, sets: map[string]*appsv1.StatefulSet{}, services: map[string]*corev1.Service{}}
	var failure error
	for _, role := range []string{roleMaster, roleSlave, roleStandalone} {
		set, err := getOwned(ctx, r, "StatefulSet", r.workload(role), r.workload(role), client.AppsV1().StatefulSets(r.Namespace).Get)
		if set != nil {
			o.sets[role] = set
		} else if !worker.IsTerminal(err) || slices.Contains(r.roles(), role) {
			failure = cmp.Or(failure, err)
		}
	}
	for _, role := range r.roles() {
		for _, name := range []string{r.serviceName(role), r.serviceName(role) + "-headless"} {
			service, err := getOwned(ctx, r, "Service", name, r.workload(role), client.CoreV1().Services(r.Namespace).Get)
			o.services[name], failure = service, cmp.Or(failure, err)
		}
	}
	secrets := client.CoreV1().Secrets(r.Namespace)
	if name := r.Annotations[passwordAnnotation]; name != "" {
		source, err := secrets.Get(ctx, name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) || err == nil && len(source.Data[passwordKey]) == 0 {
			err = worker.Terminalf("the Secret %s, which the annotation %s names, does not exist or has no key %q", name, passwordAnnotation, passwordKey)
		} else if err == nil {
			o.wanted = string(source.Data[passwordKey])
		}
		failure = cmp.Or(failure, err)
	}
	var errs [2]error
	o.config, errs[0] = getOwned(ctx, r, "Secret", r.configName(), r.Name, secrets.Get)
	o.password, errs[1] = getOwned(ctx, r, "Secret", r.Name, r.Name, secrets.Get)
	if o.wanted == "" && worker.IsTerminal(errs[1]) {
		errs[1] = nil
	}
	return o, cmp.Or(failure, errs[0], errs[1])
}

// checkEdit refuses the edits that would part pods from their data.
func (o *owned) checkEdit(r *redisResource) error {
	for _, role := range slices.Sorted(maps.Keys(o.sets)) {
		claims := o.sets[role].Spec.VolumeClaimTemplates
		switch {
		case !slices.Contains(r.roles(), role):
			return worker.Terminalf("spec.mode cannot change to %s, as the data would not follow: change it back, and make a new resource for the other mode", r.Spec.Mode)
		case (len(claims) == 0) != (r.Spec.Storage == nil):
			return worker.Terminalf("spec.storage cannot be added or removed, as the pods would restart on other volumes: change it back")
		case len(claims) == 0:
		case r.storageSize().Cmp(*claims[0].Spec.Resources.Requests.Storage()) < 0:
			return worker.Terminalf("spec.storage asks for %s, but volumes cannot shrink from %s: change it back", r.storageSize(), claims[0].Spec.Resources.Requests.Storage())
		case ptr.Deref(claims[0].Spec.StorageClassName, "") != ptr.Deref(r.Spec.Storage.Claim.Spec.StorageClassName, ""):
			return worker.Terminalf("the storage class of spec.storage cannot change, as that means new volumes: change it back")
		}
	}
	return o.checkFileNames(r)
}

// rotating returns the password that is being replaced, if one is.
func (o *owned) rotating() (old string, ok bool) {
	if o.password == nil {
		return "", false
	}
	text, ok := o.password.Data[pods.OldPasswordKey]
	return string(text), ok
}

// current is the password that the Secret gives to pods.
func (o *owned) current() string {
	if o.password == nil {
		return ""
	}
	return string(o.password.Data[passwordKey])
}

// mostPods returns the size of the largest StatefulSet.
func (o *owned) mostPods() (most int32) {
	for _, set := range o.sets {
		most = max(most, *set.Spec.Replicas)
	}
	return most
}
