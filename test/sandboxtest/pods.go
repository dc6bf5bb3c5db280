package sandboxtest

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
)

// PausedPods names the pods of a namespace that run a pause image, with spaces between.
func PausedPods(t testing.TB, client kubernetes.Interface, namespace string) string {
	t.Helper()
	pods, err := client.CoreV1().Pods(namespace).List(t.Context(), metav1.ListOptions{})
	must(t, err)
	var names []string
	for _, pod := range pods.Items {
		if strings.Contains(pod.Spec.Containers[0].Image, "pause") {
			names = append(names, pod.Name)
		}
	}
	return strings.Join(names, " ")
}

// ReportRole sends the Event with which KubeBlocks' sidecar tells a pod's role.
func ReportRole(t testing.TB, client kubernetes.Interface, namespace, name, role string) {
	t.Helper()
	pod, err := client.CoreV1().Pods(namespace).Get(t.Context(), name, metav1.GetOptions{})
	must(t, err)
	message, err := json.Marshal(map[string]string{"event": "Success", "role": role})
	must(t, err)
	_, err = client.CoreV1().Events(namespace).Create(t.Context(), &corev1.Event{
		ObjectMeta:     metav1.ObjectMeta{GenerateName: name + "-"},
		InvolvedObject: corev1.ObjectReference{Kind: "Pod", Namespace: namespace, Name: name, UID: pod.UID, FieldPath: "spec.containers{lorry}"},
		Reason:         "checkRole", Action: "checkRole", Type: corev1.EventTypeNormal, Message: string(message),
		EventTime: metav1.NowMicro(), ReportingController: "lorry", ReportingInstance: name,
	}, metav1.CreateOptions{})
	must(t, err)
}

// RestoreJobParts names what a namespace holds of restore Jobs, with spaces between.
func RestoreJobParts(t testing.TB, client kubernetes.Interface, namespace string) string {
	t.Helper()
	var names []string
	for _, path := range []string{"api/v1/%s/pods", "api/v1/%s/serviceaccounts", "apis/batch/v1/%s/jobs", "apis/rbac.authorization.k8s.io/v1/%s/roles", "apis/rbac.authorization.k8s.io/v1/%s/rolebindings"} {
		text, err := client.CoreV1().RESTClient().Get().AbsPath(fmt.Sprintf(path, "namespaces/"+namespace)).
			SetHeader("Accept", "application/json").Param("labelSelector", "ballast.ops/restore-job").DoRaw(t.Context())
		must(t, err)
		var list metav1.PartialObjectMetadataList
		must(t, json.Unmarshal(text, &list))
		for _, item := range list.Items {
			names = append(names, item.Name)
		}
	}
	return strings.Join(names, " ")
}
