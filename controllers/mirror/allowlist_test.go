package mirror

import (
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/yaml"

	"github.com/ballast-ops/ballast/internal/state"
)

func TestOnlyAllowedFieldsAreStored(t *testing.T) {
	const container = `{name: kept, args: [hunter2], command: [hunter2], env: [{name: kept, value: hunter2}], livenessProbe: {exec: {command: [hunter2]}}}`
	const metadata = `
metadata:
  name: kept
  labels: {a: kept}
  managedFields: [{manager: hunter2}]
  annotations: {kubectl.kubernetes.io/last-applied-configuration: hunter2, other: hunter2, ballast.ops/applied: hunter2, ballast.ops/roles: kept}
`
	for resource, text := range map[string]string{
		"pods": `spec: {containers: [` + container + `], initContainers: [` + container + `], ephemeralContainers: [{args: [hunter2]}]}
status: {message: hunter2, containerStatuses: [{state: {terminated: {reason: kept, message: hunter2}}}], conditions: [{type: kept, message: hunter2}]}`,
		"statefulsets.apps":                              `spec: {template: {metadata: {annotations: {a: hunter2}}, spec: {containers: [` + container + `]}}}`,
		"cronjobs.batch":                                 `spec: {jobTemplate: {args: [hunter2]}}`,
		"configmaps":                                     `{data: {journal.json: hunter2}, binaryData: {a: hunter2}}`,
		"events":                                         `{reason: kept, message: hunter2}`,
		"persistentvolumes":                              `spec: {csi: {driver: kept, volumeAttributes: {a: hunter2}}, mountOptions: [hunter2]}`,
		"storageclasses.storage.k8s.io":                  `{provisioner: kept, parameters: {restuserkey: hunter2}}`,
		"redis.operators.cloud.tencent.com":              `spec: {mode: kept, global: {password: hunter2}}`,
		"tidbclusters.pingcap.com":                       `spec: {tikv: {storageClassName: kept, config: hunter2}, pd: hunter2}`,
		"httpchaos.chaos-mesh.org":                       `spec: {mode: kept, request_headers: {Authorization: hunter2}}`,
		"schedules.chaos-mesh.org":                       `spec: {type: kept, physicalmachineChaos: {redis-stop: {password: hunter2}}}`,
		"databases.example.com":                          `{spec: {dsn: hunter2}, status: {phase: kept, url: hunter2}}`,
		"certificatesigningrequests.certificates.k8s.io": `spec: {signerName: kept, extra: {a: [hunter2]}}`,
	} {
		first, err := yaml.YAMLToJSON([]byte(metadata))
		must(t, err)
		second, err := yaml.YAMLToJSON([]byte(text))
		must(t, err)
		complete := string(first[:len(first)-1]) + "," + string(second[1:])
		stored, err := CopyOf(schema.ParseGroupResource(resource).WithVersion("v1"), "Kind", []byte(complete))
		must(t, err)
		if body := string(stored.body); strings.Contains(body, "hunter2") || strings.Count(body, "kept") != strings.Count(complete, "kept") {
			t.Errorf("%s is stored as %s", resource, body)
		}
	}
}

func TestNothingOfASecretIsStored(t *testing.T) {
	s := open(t, configIn(t.TempDir()))
	for _, name := range []string{"secrets", "sealedsecrets.bitnami.com", "oauthaccesstokens.oauth.openshift.io"} {
		subset := in("a")
		subset.Resource = schema.ParseGroupResource(name).WithVersion("v1")
		s.Listed(subset, listOf("1", "a/p u1 1"))
		s.want(subset, "never")
	}
}

func TestRoutes(t *testing.T) {
	up, down, rejected := state.Link{State: state.Online}, state.Link{State: state.Offline}, state.Link{State: state.Offline, Rejected: true}
	for kind, want := range map[Kind][3]Route{
		Read: {ServerThenMirror, MirrorOnly, ServerThenMirror}, Private: {ServerOnly, Refused, ServerOnly},
		Write: {ServerOnly, Refused, Refused}, Recover: {ServerOnly, Queued, Queued},
	} {
		if got := [3]Route{RouteOf(kind, up), RouteOf(kind, down), RouteOf(kind, rejected)}; got != want {
			t.Errorf("kind %d goes %v, want %v", kind, got, want)
		}
	}
}
