package tidb

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"
)

const everyMember = `
kind: TidbCluster
metadata: {name: basic, uid: u}
spec:
  tikv:
    requests: {storage: 107374182400}
    storageClassName: fast
    volumeAttributesClassName: gold
    evictLeaderTimeout: soon
    env: [{name: PASSWORD, value: hunter2}]
    storageVolumes:
      - {name: wal, storageSize: 2Gi}
      - {name: titan, storageSize: 100GB, storageClassName: slow}
  tidb:
    requests: {storage: 5Gi}
    storageVolumes: [{name: log, storageSize: 1Gi}]
  tiflash:
    storageClassName: ignored
    storageClaims:
      - resources: {requests: {storage: 3Gi}}
      - {resources: {requests: {storage: 4Gi}}, storageClassName: fast}
  ticdc: {storageClassName: slow, storageVolumes: [{name: sort, storageSize: 6Gi}]}
  pump: {requests: {storage: 7Gi}}
  tiproxy: {requests: {storage: 8Gi}}
`

func trimmed(t *testing.T) *Cluster {
	object := &unstructured.Unstructured{}
	if err := yaml.Unmarshal([]byte(everyMember), &object.Object); err != nil {
		t.Fatal(err)
	}
	if object = Trim(object); strings.Contains(fmt.Sprint(object), "hunter2") {
		t.Error("an environment value was kept")
	}
	cluster, err := Decode(object)
	if err != nil {
		t.Fatal(err)
	}
	return cluster
}

func TestVolumesOfEveryMember(t *testing.T) {
	cluster := trimmed(t)
	var got []string
	for _, member := range Members() {
		for _, v := range cluster.Volumes(member) {
			got = append(got, strings.TrimSpace(fmt.Sprintln(v.Name, &v.Size, v.Class, v.AttributesClass)))
		}
	}
	want := "tikv 100Gi fast gold|tikv-wal 2Gi fast gold|tikv-titan 0 slow gold|tidb-log 1Gi|data0 3Gi|data1 4Gi fast|ticdc-sort 6Gi slow|data 7Gi|tiproxy 8Gi"
	if strings.Join(got, "|") != want {
		t.Errorf("got %q", got)
	}
	if invalid := fmt.Sprint(cluster.Volumes("tikv")[2].Invalid); !strings.Contains(invalid, "spec.tikv.storageVolumes[1].storageSize") || !strings.Contains(invalid, "write 100Gi") {
		t.Errorf("got %s", invalid)
	}
	if timeout := cluster.EvictLeaderTimeout(); timeout != 1500*time.Minute {
		t.Errorf("an unreadable timeout gives %s", timeout)
	}
}

func TestAPatchTestsWhatItReplaces(t *testing.T) {
	cluster := trimmed(t)
	wal, err := cluster.Choose("", "wal")
	if err != nil {
		t.Fatal(err)
	}
	if patch := cluster.Patch(wal, resource.MustParse("2048Mi"), "fast", ""); patch != nil {
		t.Errorf("no change gives %s", patch)
	}
	want := `[{"op":"test","path":"/metadata/uid","value":"u"},{"op":"test","path":"/spec/tikv/storageVolumes/0/name","value":"wal"},` +
		`{"op":"test","path":"/spec/tikv/storageVolumes/0/storageSize","value":"2Gi"},{"op":"add","path":"/spec/tikv/storageVolumes/0/storageSize","value":"3Gi"},` +
		`{"op":"add","path":"/spec/tikv/storageVolumes/0/storageClassName","value":"faster"}]`
	if got := string(cluster.Patch(wal, resource.MustParse("3Gi"), "faster", "")); got != want {
		t.Errorf("got %s", got)
	}
}
