//go:build integration

package volumes

import (
	"cmp"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/ballast-ops/ballast/test/sandboxtest"
)

const ebsDriver = "ebs.csi.aws.com"

// startMoto runs moto's EC2 on loopback and gives its address.
func startMoto(t *testing.T) string {
	program, err := exec.LookPath(cmp.Or(os.Getenv("BALLAST_TEST_MOTO"), "moto_server"))
	if err != nil {
		sandboxtest.Missing(t, "install moto, flask and flask-cors, and name moto_server in BALLAST_TEST_MOTO: "+err.Error())
	}
	free, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	address := free.Addr().String()
	_ = free.Close()
	_, port, _ := net.SplitHostPort(address)
	moto := exec.Command(program, "-H", "127.0.0.1", "-p", port)
	moto.Env = append(os.Environ(), "AWS_EC2_METADATA_DISABLED=true", "MOTO_EC2_LOAD_DEFAULT_AMIS=false")
	if err := moto.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = moto.Process.Kill(); _ = moto.Wait() })
	sandboxtest.Eventually(t, "moto", func() error {
		conn, err := net.Dial("tcp", address)
		if err == nil {
			_ = conn.Close()
		}
		return err
	})
	return "http://" + address
}

// aws is moto, behind a script for the answers that moto never gives.
type aws struct {
	*scene
	moto, gp2, gp3, id string

	mu sync.Mutex
	// refusal answers ModifyVolume, and modification replaces the state that moto reports.
	refusal, message, modification string
	refuseDryRun                   bool
	calls                          int
	modifications                  []string
}

func (a *aws) script(change func()) {
	a.mu.Lock()
	defer a.mu.Unlock()
	change()
}

func (a *aws) call(query string) (status int, answer string) {
	request, _ := http.NewRequest(http.MethodPost, a.moto, strings.NewReader(query))
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	request.Header.Set("Authorization", "AWS4-HMAC-SHA256 Credential=testing/20260101/eu-west-1/ec2/aws4_request, SignedHeaders=host, Signature=0")
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return http.StatusBadGateway, err.Error()
	}
	defer func() { _ = response.Body.Close() }()
	text, _ := io.ReadAll(response.Body)
	return response.StatusCode, string(text)
}

func (a *aws) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.calls++
	body, _ := io.ReadAll(r.Body)
	query, _ := url.ParseQuery(string(body))
	if query.Get("Action") == "ModifyVolume" {
		if a.refusal != "" && (!query.Has("DryRun") || a.refuseDryRun) {
			w.WriteHeader(http.StatusBadRequest)
			_, _ = fmt.Fprintf(w, "<Response><Errors><Error><Code>%s</Code><Message>%s</Message></Error></Errors></Response>", a.refusal, a.message)
			return
		}
		if !query.Has("DryRun") {
			a.modifications = append(a.modifications, fmt.Sprint(query["VolumeType"], query["Iops"], query["Throughput"], query["Size"]))
		}
	}
	status, answer := a.call(string(body))
	if a.modification != "" {
		answer = regexp.MustCompile(`<modificationState>\w+</modificationState>`).ReplaceAllString(answer,
			"<modificationState>"+a.modification+"</modificationState><statusMessage>"+a.message+"</statusMessage>")
	}
	w.WriteHeader(status)
	_, _ = io.WriteString(w, answer)
}

func (a *aws) asked() (modifications any) {
	a.script(func() { modifications = fmt.Sprint(a.modifications) })
	return modifications
}

func (a *aws) recordedClass() string {
	return a.claim("data-db-0").Annotations["status.tidb.pingcap.com/storage-class"]
}

func element(answer, name string) string {
	return append(regexp.MustCompile("<"+name+">([^<]*)").FindStringSubmatch(answer), "", "")[1]
}

func onEBS(t *testing.T, moto string) *aws {
	a := &aws{scene: parallelScene(t), moto: moto}
	front := httptest.NewServer(a)
	t.Cleanup(front.Close)
	a.Env = []string{"AWS_ENDPOINT_URL=" + front.URL, "AWS_ACCESS_KEY_ID=testing", "AWS_SECRET_ACCESS_KEY=testing", "AWS_REGION=eu-west-1", "AWS_MAX_ATTEMPTS=1"}
	_, created := a.call("Action=CreateVolume&Version=2016-11-15&AvailabilityZone=eu-west-1a&Size=10&VolumeType=gp2")
	if a.id = element(created, "volumeId"); a.id == "" {
		t.Fatalf("moto made no volume: %s", created)
	}
	a.gp2 = a.class("gp2", ebsDriver, map[string]string{"type": "gp2"})
	a.gp3 = a.class("gp3", ebsDriver, map[string]string{"type": "gp3", "iops": "4000", "throughput": "250"})
	a.disk("data-db-0", a.gp2, "10Gi", csi(ebsDriver, a.id))
	a.database(1, a.gp2, nil)
	return a
}

func TestEBS(t *testing.T) {
	t.Parallel()
	moto := startMoto(t)
	const toGP3 = "[[gp3] [4000] [250] []]"

	t.Run("type, speed and size are one modification", func(t *testing.T) {
		a := onEBS(t, moto)
		a.script(func() { a.modification = "modifying" })
		resize := a.Start("resize", "sts/db", "--class", a.gp3, "--size", "100G", "--yes")
		resize.WaitFor("changing to class")
		a.equal("sizes while EBS works", a.sizes(), "10Gi/10Gi")
		a.equal("class while EBS works", a.recordedClass(), "")
		a.script(func() { a.modification = "optimizing" })
		a.deliver("data-db-0", "100G")
		a.ends(resize, 0)
		a.equal("modifications", a.asked(), "[[gp3] [4000] [250] [94]]")
		_, volume := a.call("Action=DescribeVolumes&Version=2016-11-15&VolumeId.1=" + a.id)
		a.equal("the volume", element(volume, "volumeType")+" "+element(volume, "size"), "gp3 94")
		a.equal("class", a.rows()["data-db-0"].Class, a.gp3)
		a.equal("template", *a.set("db").Spec.VolumeClaimTemplates[0].Spec.StorageClassName, a.gp3)
		a.Expect(0, "nothing to do", "resize", "sts/db", "--class", a.gp3, "--yes")
	})
	t.Run("iopsPerGB is honoured, and nothing gets slower unasked", func(t *testing.T) {
		a := onEBS(t, moto)
		a.Must("resize", "sts/db", "--class", a.class("fast", ebsDriver, map[string]string{"type": "io2", "iopsPerGB": "500"}), "--yes")
		a.equal("modifications", a.asked(), "[[io2] [5000] [] []]")
		a.refuses("from 5000 to 100 IOPS", "sts/db", "--class", a.gp2)
		a.Expect(0, "from 5000 to 100 IOPS", "resize", "sts/db", "--class", a.gp2, "--allow-slower", "--dry-run")
	})
	t.Run("a size alone leaves AWS to the driver", func(t *testing.T) {
		a := onEBS(t, moto)
		a.Env = append(a.Env, "AWS_PROFILE=missing")
		a.refuses("cannot load the AWS settings", "sts/db", "--class", a.gp3)
		resize := a.Start(resizeArgs...)
		a.deliver("data-db-0", "20Gi")
		a.ends(resize, 0)
		a.script(func() { a.equal("calls to AWS", a.calls, 0) })
	})
	t.Run("limits are waited out", func(t *testing.T) {
		a := onEBS(t, moto)
		a.script(func() { a.refusal, a.message = "VolumeModificationRateExceeded", "Wait until 2031-02-03T04:05:06.000Z" })
		resize := a.Start("resize", "pvc/data-db-0", "--class", a.gp3, "--yes")
		resize.WaitFor("cool-down until 2031-02-03 04:05 UTC")
		a.equal("phase", a.phases(), "Pending")
		for code, text := range map[string]string{"IncorrectModificationState": "not completed the last", "RequestLimitExceeded": "fewer requests"} {
			resize.Kill()
			a.script(func() { a.refusal = code })
			resize = a.Start("resize", "pvc/data-db-0", "--class", a.gp3, "--yes")
			resize.WaitFor(text)
		}
		a.script(func() { a.refusal = "" })
		a.ends(resize, 0)
		a.equal("modifications", a.asked(), toGP3)
	})
	t.Run("a kill costs no second modification", func(t *testing.T) {
		a := onEBS(t, moto)
		a.script(func() { a.modification = "modifying" })
		resize := a.Start("resize", "pvc/data-db-0", "--class", a.gp3, "--yes")
		a.eventually("modifications", a.asked, toGP3)
		resize.Kill()
		a.script(func() { a.modification = "completed" })
		a.Must("resize", "pvc/data-db-0", "--class", a.gp3, "--yes")
		a.equal("modifications", a.asked(), toGP3)
		a.equal("class", a.recordedClass(), a.gp3)
	})
	t.Run("a failure is never recorded as done", func(t *testing.T) {
		a := onEBS(t, moto)
		a.script(func() { a.modification, a.message = "failed", "no capacity" })
		a.Expect(1, "no capacity", "resize", "sts/db", "--class", a.gp3, "--yes")
		a.equal("modifications", a.asked(), toGP3)
		a.equal("phase", a.phases(), "CannotModify")
		resize := a.Start(resizeArgs...)
		a.deliver("data-db-0", "20Gi")
		a.ends(resize, 0)
		a.equal("class after a later resize", a.recordedClass(), a.gp2)
	})
	t.Run("refusals", func(t *testing.T) {
		a := onEBS(t, moto)
		a.refuses("1 to 16384 GiB", "sts/db", "--size", "20Ti", "--class", a.class("old", ebsDriver, map[string]string{"type": "gp2"}))
		a.Must("resize", "sts/db", "--size", "20Ti", "--class", a.gp3, "--dry-run")
		a.refuses("would have to be copied", "sts/db", "--class", a.class("in-tree", "kubernetes.io/aws-ebs", nil))
		a.disk("plain", a.gp2, "10Gi", corev1.PersistentVolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: "/nowhere"}})
		a.bareClaim("plain", a.gp2, "10Gi")
		a.awaitBound("plain")
		a.refuses("is not one of the driver", "pvc/plain", "--class", a.gp3)
		a.script(func() { a.refusal, a.refuseDryRun = "UnauthorizedOperation", true })
		a.refuses("ask for ec2:ModifyVolume", "sts/db", "--class", a.gp3)
		a.equal("modifications", a.asked(), "[]")
	})
}
