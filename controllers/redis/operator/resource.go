// Package operator reconciles Redis resources, and heals the StatefulSets that ask for it.
// Each reconcile derives one short step from live state, so any can be the last.
package operator

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/version"

	"github.com/ballast-ops/ballast/controllers/driver/redis/pods"
	"github.com/ballast-ops/ballast/controllers/redis/admin"
	"github.com/ballast-ops/ballast/internal/state"
)

// APIVersion is that of a Redis resource.
const APIVersion = "operators.cloud.tencent.com/v1alpha1"

var servedAt = schema.GroupVersionResource{Group: "operators.cloud.tencent.com", Version: "v1alpha1", Resource: "redis"}

const (
	modeCluster, modeStandalone = "cluster", "standalone"
	// A role names a StatefulSet. It says nothing of what its pods are at the moment.
	roleMaster, roleSlave, roleStandalone = pods.RoleMaster, pods.RoleSlave, "standalone"

	// passwordAnnotation names a Secret whose key "password" is used in place of spec.global.password.
	passwordAnnotation = "ballast.ops/password-secret"
	// evictionAnnotation, set to the resource's size, lets the moves toward that size evict keys.
	evictionAnnotation = "ballast.ops/accept-eviction"
	// maxNameLength leaves room for "-standalone" and a revision's hash in a label value.
	maxNameLength = 40
)

type redisResource struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              spec   `json:"spec"`
	Status            status `json:"status,omitzero"`
}

type spec struct {
	Mode       string    `json:"mode"`
	Size       *int32    `json:"size,omitempty"`
	Global     global    `json:"global"`
	Master     *roleSpec `json:"master,omitempty"`
	Slave      *roleSpec `json:"slave,omitempty"`
	Standalone *roleSpec `json:"standalone,omitempty"`
	// Service and RedisConfig are defaults for every role.
	Service           *serviceSpec               `json:"service,omitempty"`
	RedisConfig       map[string]string          `json:"redisConfig,omitempty"`
	Exporter          *exporter                  `json:"redisExporter,omitempty"`
	Storage           *storage                   `json:"storage,omitempty"`
	NodeSelector      map[string]string          `json:"nodeSelector,omitempty"`
	SecurityContext   *corev1.PodSecurityContext `json:"securityContext,omitempty"`
	PriorityClassName string                     `json:"priorityClassName,omitempty"`
	Affinity          *corev1.Affinity           `json:"affinity,omitempty"`
}

type global struct {
	Image           string            `json:"image"`
	ImagePullPolicy corev1.PullPolicy `json:"imagePullPolicy,omitempty"`
	Password        string            `json:"password,omitempty"`
	Resources       *resources        `json:"resources,omitempty"`
}

type roleSpec struct {
	Service     *serviceSpec      `json:"service,omitempty"`
	Resources   *resources        `json:"resources,omitempty"`
	RedisConfig map[string]string `json:"redisConfig,omitempty"`
}

type serviceSpec struct {
	Type corev1.ServiceType `json:"type"`
}

type exporter struct {
	Enabled         bool              `json:"enabled,omitempty"`
	Image           string            `json:"image"`
	ImagePullPolicy corev1.PullPolicy `json:"imagePullPolicy,omitempty"`
	Resources       *resources        `json:"resources,omitempty"`
}

type storage struct {
	Claim corev1.PersistentVolumeClaim `json:"volumeClaimTemplate"`
}

type resources struct {
	Requests map[corev1.ResourceName]string `json:"requests,omitempty"`
	Limits   map[corev1.ResourceName]string `json:"limits,omitempty"`
}

var storageSizePath = []string{"spec", "storage", "volumeClaimTemplate", "spec", "resources", "requests", "storage"}

// decode returns the resource even when its spec is refused, so that a status can say why.
func decode(object *unstructured.Unstructured) (*redisResource, error) {
	r, converter := &redisResource{}, runtime.DefaultUnstructuredConverter
	// A status that cannot be read is derived again.
	_ = converter.FromUnstructured(map[string]any{"metadata": object.Object["metadata"], "status": object.Object["status"]}, r)
	r.Spec.Mode, _, _ = unstructured.NestedString(object.Object, "spec", "mode")
	if err := checkClaimQuantities(object); err != nil {
		return r, err
	}
	fields, _ := object.Object["spec"].(map[string]any)
	if err := converter.FromUnstructured(fields, &r.Spec); err != nil {
		return r, fmt.Errorf("spec: %w", err)
	}
	return r, r.validate()
}

// checkClaimQuantities comes before the converter, whose parser takes for ever on a huge exponent.
func checkClaimQuantities(object *unstructured.Unstructured) error {
	for _, list := range []string{"spec.resources.requests", "spec.resources.limits", "status.capacity", "status.allocatedResources"} {
		path := "spec.storage.volumeClaimTemplate." + list
		quantities, _, _ := unstructured.NestedMap(object.Object, strings.Split(path, ".")...)
		for name, value := range quantities {
			if _, err := state.ParseQuantity(fmt.Sprint(value)); err != nil && value != nil {
				return fmt.Errorf("%s.%s: %w", path, name, err)
			}
		}
	}
	return nil
}

func (r *redisResource) validate() error {
	s, badSize := r.Spec, admin.CheckShards(int(r.size()))
	switch {
	case len(r.Name) > maxNameLength || len(validation.IsDNS1035Label(r.Name)) > 0:
		return fmt.Errorf("metadata.name also names Services and pods: use at most %d lower-case letters, digits and -, starting with a letter", maxNameLength)
	case s.Mode != modeCluster && s.Mode != modeStandalone:
		return fmt.Errorf("spec.mode is %q: use cluster or standalone", s.Mode)
	case r.isCluster() && badSize != nil:
		return fmt.Errorf("spec.size is %d: %w", r.size(), badSize)
	case strings.TrimSpace(s.Global.Image) == "":
		return fmt.Errorf("spec.global.image is empty: name an image such as redis:7.0")
	case r.exports() && s.Exporter.Image == "":
		return fmt.Errorf("spec.redisExporter.image is empty: name an image, or set enabled to false")
	case s.Storage != nil && r.storageSize().Sign() <= 0:
		return fmt.Errorf("%s is missing: give a size such as 10Gi", strings.Join(storageSizePath, "."))
	case r.Annotations[passwordAnnotation] != "" && s.Global.Password != "":
		return fmt.Errorf("both spec.global.password and the annotation %s give a password: drop one", passwordAnnotation)
	case r.Annotations[passwordAnnotation] == r.Name:
		return fmt.Errorf("the annotation %s names the Secret that the reconciler writes: keep the password in one with another name", passwordAnnotation)
	}
	if err := r.checkImage(); err != nil {
		return err
	}
	if _, err := s.Global.Resources.parse(); err != nil {
		return fmt.Errorf("spec.global.resources.%w", err)
	}
	if r.exports() {
		if _, err := s.Exporter.Resources.parse(); err != nil {
			return fmt.Errorf("spec.redisExporter.resources.%w", err)
		}
	}
	for _, role := range r.roles() {
		if err := r.role(role).validate(); err != nil {
			return fmt.Errorf("spec.%s.%w", role, err)
		}
	}
	return nil
}

var (
	directiveName = regexp.MustCompile(`^[a-z][a-z0-9.-]*$`)
	// These would lock the reconciler out, or part a node from its identity.
	ownDirectives = []string{
		"requirepass", "masterauth", "masteruser", "primaryauth", "primaryuser", "port", "tls-port", "bind", "dir", "include", "daemonize",
		"cluster-enabled", "cluster-config-file", "cluster-announce-ip", "replicaof", "slaveof",
	}
)

func (s roleSpec) validate() error {
	if kinds := []corev1.ServiceType{corev1.ServiceTypeClusterIP, corev1.ServiceTypeNodePort, corev1.ServiceTypeLoadBalancer}; !slices.Contains(kinds, s.Service.Type) {
		return fmt.Errorf("service.type is %q: use ClusterIP, NodePort or LoadBalancer", s.Service.Type)
	}
	if _, err := s.Resources.parse(); err != nil {
		return fmt.Errorf("resources.%w", err)
	}
	for _, name := range slices.Sorted(maps.Keys(s.RedisConfig)) {
		switch {
		case !directiveName.MatchString(name):
			return fmt.Errorf("redisConfig: %q is not the name of a setting", name)
		case slices.Contains(ownDirectives, name):
			return fmt.Errorf("redisConfig.%s is set by the reconciler: remove it", name)
		case strings.ContainsAny(s.RedisConfig[name], "\r\n\x00"):
			return fmt.Errorf("redisConfig.%s has more than one line", name)
		}
	}
	return nil
}

func (r *resources) parse() (parsed corev1.ResourceRequirements, err error) {
	if r == nil {
		return parsed, nil
	}
	list := func(field string, texts map[corev1.ResourceName]string) corev1.ResourceList {
		quantities := corev1.ResourceList{}
		for _, name := range slices.Sorted(maps.Keys(texts)) {
			quantity, bad := state.ParseQuantity(texts[name])
			if bad != nil || quantity.Sign() < 0 {
				err = cmp.Or(err, fmt.Errorf("%s.%s: %q is not a quantity such as 100m or 128Mi", field, name, texts[name]))
			}
			quantities[name] = quantity
		}
		return quantities
	}
	parsed.Requests, parsed.Limits = list("requests", r.Requests), list("limits", r.Limits)
	return parsed, err
}

func (r *redisResource) risks() state.MoveRisks {
	return state.MoveRisks{AcceptEviction: r.Annotations[evictionAnnotation] == strconv.Itoa(int(r.size()))}
}

func (r *redisResource) isCluster() bool { return r.Spec.Mode == modeCluster }

// size is the number of pods in each StatefulSet.
func (r *redisResource) size() int32 {
	switch {
	case !r.isCluster():
		return 1
	case r.Spec.Size == nil:
		return admin.MinShards
	}
	return *r.Spec.Size
}

func (r *redisResource) roles() []string {
	if r.isCluster() {
		return []string{roleMaster, roleSlave}
	}
	return []string{roleStandalone}
}

func (r *redisResource) workload(role string) string { return r.Name + "-" + role }

func (r *redisResource) workloads() []string {
	return lo.Map(r.roles(), func(role string, _ int) string { return r.workload(role) })
}

// role returns a role's settings with the defaults filled in.
func (r *redisResource) role(role string) roleSpec {
	own := cmp.Or(map[string]*roleSpec{roleMaster: r.Spec.Master, roleSlave: r.Spec.Slave, roleStandalone: r.Spec.Standalone}[role], &roleSpec{})
	filled := roleSpec{
		Service:     &serviceSpec{cmp.Or(cmp.Or(own.Service, r.Spec.Service, &serviceSpec{}).Type, corev1.ServiceTypeClusterIP)},
		Resources:   r.Spec.Global.Resources,
		RedisConfig: map[string]string{},
	}
	if own.Resources != nil && len(own.Resources.Requests)+len(own.Resources.Limits) > 0 {
		filled.Resources = own.Resources
	}
	maps.Copy(filled.RedisConfig, r.Spec.RedisConfig)
	maps.Copy(filled.RedisConfig, own.RedisConfig)
	return filled
}

func (r *redisResource) exports() bool { return r.Spec.Exporter != nil && r.Spec.Exporter.Enabled }

func (r *redisResource) storageSize() *resource.Quantity {
	return r.Spec.Storage.Claim.Spec.Resources.Requests.Storage()
}

var versionedImage = regexp.MustCompile(`(?:^|/)redis:v?(\d+)(\.\d+)?(\.\d+)?(?:$|[-@])`)

// olderThan reports whether the image's tag names a Redis before a version. A tag such as 6.2 means its latest release.
func (r *redisResource) olderThan(least string) bool {
	parts := versionedImage.FindStringSubmatch(r.Spec.Global.Image)
	if parts == nil {
		return false
	}
	tagged, err := version.ParseGeneric(parts[1] + cmp.Or(parts[2], ".999") + cmp.Or(parts[3], ".999"))
	return err == nil && tagged.LessThan(version.MustParseGeneric(least))
}

// checkImage refuses an image that would not start with the reconciler's settings, or would ignore the user's.
func (r *redisResource) checkImage() error {
	image := r.Spec.Global.Image
	configured := slices.ContainsFunc(r.roles(), func(role string) bool { return len(r.role(role).RedisConfig) > 0 })
	hasPassword := r.Spec.Global.Password != "" || r.Annotations[passwordAnnotation] != ""
	switch {
	case r.usesOpstree() && configured && (strings.HasSuffix(image, ":v6.2") || r.olderThan("6.2.0")):
		return fmt.Errorf("spec.global.image %s reads no extra settings: remove redisConfig, or use a newer image", image)
	case !r.usesOpstree() && r.isCluster() && r.olderThan("6.2.2"):
		return fmt.Errorf("spec.global.image %s is too old: a cluster needs Redis 6.2.2 or later", image)
	case !r.usesOpstree() && hasPassword && r.olderThan("6.0.0"):
		return fmt.Errorf("spec.global.image %s is too old: a password needs Redis 6.0 or later", image)
	}
	return nil
}
