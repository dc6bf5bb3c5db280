package fault

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ballast-ops/ballast/internal/kube"
)

const (
	// RestoreLabel marks a restore Job and all that belongs to it. As an annotation on a paused pod,
	// it names the one Job that may restore the pod.
	RestoreLabel = "ballast.ops/restore-job"
	// madeAnnotation is when ballast made a timer, by the clock that the deadline is on.
	madeAnnotation = "ballast.ops/made"
	// imagesAnnotation is a hash of the images that a Job would restore.
	imagesAnnotation = "ballast.ops/images"

	// restoreMargin lets a live ballast restore first, and keep the records.
	restoreMargin = 3 * time.Second
	waitContainer = "wait"
)

// restoreJob describes the objects that end one pause with no ballast alive. The kubectl image has
// no shell and no clock, so a second Job, which has no pod, is the timer: Kubernetes deletes that at
// the deadline, however often the pod that waits for it is evicted.
type restoreJob struct {
	id     string
	target *corev1.Pod
	note   Paused
	image  string
}

func restoreName(id string) string { return id + "-restore" }
func timerName(id string) string   { return id + "-timer" }

func (r restoreJob) meta(name string, owners ...*batchv1.Job) metav1.ObjectMeta {
	meta := metav1.ObjectMeta{Name: name, Labels: map[string]string{RestoreLabel: r.id, kube.ManagedByLabel: kube.FieldManager}}
	for _, owner := range owners {
		meta.OwnerReferences = append(meta.OwnerReferences, metav1.OwnerReference{APIVersion: "batch/v1", Kind: "Job", Name: owner.Name, UID: owner.UID})
	}
	return meta
}

func timerSeconds(made, until time.Time) int64 {
	return max(int64((until.Sub(made)+restoreMargin).Seconds()), 0) + 1
}

func (r restoreJob) timer(now time.Time) *batchv1.Job {
	timer := &batchv1.Job{ObjectMeta: r.meta(timerName(r.id)), Spec: batchv1.JobSpec{
		Parallelism: new(int32(0)), Completions: new(int32(1)), TTLSecondsAfterFinished: new(int32(0)),
		ActiveDeadlineSeconds: new(timerSeconds(now, r.note.Until)), Template: r.template(r.kubectl("never-run", "version", "--client")),
	}}
	timer.Annotations = map[string]string{madeAnnotation: now.UTC().Format(time.RFC3339Nano)}
	return timer
}

// account differs for each timer, so that a Job never gets one that is being garbage-collected.
func (r restoreJob) account(timer *batchv1.Job) string {
	return fmt.Sprintf("%s-%.5s", restoreName(r.id), timer.UID)
}

func (r restoreJob) imagesHash() string {
	images := lo.Map(r.note.Containers, func(saved savedImage, _ int) string { return saved.Image })
	return fmt.Sprintf("%.8x", sha256.Sum256(fmt.Append(nil, images)))
}

// job is made suspended and owned by its timer, so that one left half built goes at the deadline.
// swapped is the pod as the API server would store it when paused.
func (r restoreJob) job(timer *batchv1.Job, swapped *corev1.Pod) *batchv1.Job {
	patch := []string{"patch", "pod/" + r.target.Name, "--type=json", "--patch=" + literal(r.patch(swapped))}
	template := r.template(r.kubectl("restore", patch...))
	template.Spec.ServiceAccountName = r.account(timer)
	template.Spec.InitContainers = []corev1.Container{
		r.kubectl("can-patch", "auth", "can-i", "patch", "pod/"+r.target.Name),
		r.kubectl(waitContainer, "wait", "--for=delete", "job/"+timer.Name, "--timeout=-1s"),
		r.kubectl("still-paused", append(slices.Clone(patch), "--dry-run=client")...),
	}
	job := &batchv1.Job{ObjectMeta: r.meta(restoreName(r.id), timer), Spec: batchv1.JobSpec{
		Suspend: new(true), Template: template, TTLSecondsAfterFinished: new(int32(0)), BackoffLimit: new(int32(1)),
		ActiveDeadlineSeconds: new(*timer.Spec.ActiveDeadlineSeconds + 24*60*60),
		// The Job gives up only when the pod has nothing to restore. All else is tried again for a day.
		PodFailurePolicy: &batchv1.PodFailurePolicy{Rules: []batchv1.PodFailurePolicyRule{
			{Action: batchv1.PodFailurePolicyActionIgnore, OnPodConditions: []batchv1.PodFailurePolicyOnPodConditionsPattern{{Type: corev1.DisruptionTarget, Status: corev1.ConditionTrue}}},
			{Action: batchv1.PodFailurePolicyActionCount, OnExitCodes: &batchv1.PodFailurePolicyOnExitCodesRequirement{
				ContainerName: new("still-paused"), Operator: batchv1.PodFailurePolicyOnExitCodesOpIn, Values: []int32{1},
			}},
			{Action: batchv1.PodFailurePolicyActionIgnore, OnExitCodes: &batchv1.PodFailurePolicyOnExitCodesRequirement{
				Operator: batchv1.PodFailurePolicyOnExitCodesOpNotIn, Values: []int32{0},
			}},
		}},
	}}
	job.Annotations = map[string]string{imagesAnnotation: r.imagesHash()}
	return job
}

// patch applies only to this pod, and only while this pause is on it.
func (r restoreJob) patch(swapped *corev1.Pod) string {
	type operation struct {
		Op    string `json:"op"`
		Path  string `json:"path"`
		Value string `json:"value,omitempty"`
	}
	annotation := func(key string) string { return "/metadata/annotations/" + strings.ReplaceAll(key, "/", "~1") }
	operations := []operation{{"test", "/metadata/uid", string(r.target.UID)}, {"test", annotation(RestoreLabel), r.id}}
	keys := []string{pauseAnnotation, RestoreLabel}
	for _, saved := range r.note.Containers {
		field, containers := "containers", swapped.Spec.Containers
		if saved.Init {
			field, containers = "initContainers", swapped.Spec.InitContainers
		}
		at := slices.IndexFunc(containers, func(c corev1.Container) bool { return c.Name == saved.Name })
		path := fmt.Sprintf("/spec/%s/%d/image", field, at)
		// A patch is all or nothing, and one image that was changed meanwhile must not keep others paused.
		if len(r.note.Containers) == 1 {
			operations = append(operations, operation{"test", path, containers[at].Image})
		}
		operations = append(operations, operation{"replace", path, saved.Image})
		if saved.Key != "" {
			keys = append(keys, saved.Key)
		}
	}
	for _, key := range keys {
		// Removing a key that is absent would fail the patch.
		operations = append(operations, operation{"add", annotation(key), "-"}, operation{"remove", annotation(key), ""})
	}
	text, _ := json.Marshal(operations) // it holds only strings
	return string(text)
}

// template passes the restricted Pod Security standard, and a quota that wants requests and limits.
func (r restoreJob) template(container corev1.Container) corev1.PodTemplateSpec {
	meta := r.meta("")
	// A mesh's proxy would not be up for the init containers, and would keep the Job from ending.
	meta.Labels[ProtectedLabel], meta.Labels["sidecar.istio.io/inject"] = "true", "false"
	meta.Annotations = map[string]string{"linkerd.io/inject": "disabled"}
	return corev1.PodTemplateSpec{ObjectMeta: meta, Spec: corev1.PodSpec{
		Containers: []corev1.Container{container}, RestartPolicy: corev1.RestartPolicyNever,
		TerminationGracePeriodSeconds: new(int64(1)), EnableServiceLinks: new(false),
		NodeSelector: map[string]string{corev1.LabelOSStable: "linux"},
		Affinity:     r.besideTarget(),
		Tolerations:  r.target.Spec.Tolerations, ImagePullSecrets: r.target.Spec.ImagePullSecrets,
		SecurityContext: &corev1.PodSecurityContext{
			RunAsUser: new(int64(65534)), RunAsNonRoot: new(true), SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
		},
	}}
}

// besideTarget keeps the loss of another node, where a pod stays Terminating, from stopping the Job.
func (r restoreJob) besideTarget() *corev1.Affinity {
	if r.target.Spec.NodeName == "" {
		return nil
	}
	sameNode := corev1.NodeSelectorRequirement{Key: metav1.ObjectNameField, Operator: corev1.NodeSelectorOpIn, Values: []string{r.target.Spec.NodeName}}
	return &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{PreferredDuringSchedulingIgnoredDuringExecution: []corev1.PreferredSchedulingTerm{
		{Weight: 100, Preference: corev1.NodeSelectorTerm{MatchFields: []corev1.NodeSelectorRequirement{sameNode}}},
	}}}
}

func (r restoreJob) kubectl(name string, arguments ...string) corev1.Container {
	return corev1.Container{
		Name: name, Image: r.image, ImagePullPolicy: corev1.PullIfNotPresent, Command: []string{"kubectl"}, Args: arguments,
		TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
		Resources: corev1.ResourceRequirements{
			Requests: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("10m"), corev1.ResourceMemory: resource.MustParse("32Mi")},
			Limits:   corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("500m"), corev1.ResourceMemory: resource.MustParse("256Mi")},
		},
		SecurityContext: &corev1.SecurityContext{
			AllowPrivilegeEscalation: new(false), ReadOnlyRootFilesystem: new(true), Capabilities: &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
		},
	}
}

func (r restoreJob) rules() []rbacv1.PolicyRule {
	return []rbacv1.PolicyRule{
		{APIGroups: []string{""}, Resources: []string{"pods"}, ResourceNames: []string{r.target.Name}, Verbs: []string{"get", "patch"}},
		{APIGroups: []string{"batch"}, Resources: []string{"jobs"}, ResourceNames: []string{timerName(r.id)}, Verbs: []string{"get", "list", "watch"}},
	}
}
