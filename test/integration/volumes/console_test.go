//go:build integration

package volumes

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/ballast-ops/ballast/test/sandboxtest"
)

func TestTheKeyGrowsVolumesThroughEveryPhase(t *testing.T) {
	s := parallelScene(t)
	s.stalledDatabase(2)
	terminal := s.Open(80, 24, "--view", "volumes")
	terminal.See(`data-db-1 .* Modified`, `z resize`)
	terminal.Type("z")
	terminal.See(`Size +15Gi`, `sts/db data`)
	terminal.Type("\r")
	terminal.See(`data-db-1 +10Gi +15Gi`, `cannot be undone`)
	terminal.Confirm()
	terminal.See(`data-db-0 +15Gi +10Gi .*Modifying`, `data-db-1 +10Gi→15Gi +10Gi .*Preparing`)
	s.deliver("data-db-0", "15Gi")
	terminal.See(`data-db-0 +15Gi +15Gi .*Modified`, `data-db-1 .*Modifying`)
	s.deliver("data-db-1", "15Gi")
	terminal.See(`data-db-1 +15Gi +15Gi .*Modified`, `data of sts/db, 15Gi`)
	terminal.Type("6")
	terminal.See(`grew from 10Gi to 15Gi`)
}

func TestTheKeySaysWhyAVolumeCannotGrow(t *testing.T) {
	s := parallelScene(t)
	s.database(1, "fixed", nil)
	terminal := s.Open(80, 24, "--view", "volumes")
	terminal.See(`data-db-0 .*Modified .*cannot grow`)
	terminal.Type("z")
	terminal.See(`Cannot resize: .*class fixed`)
}

func TestOpeningTheConsoleResumesNothing(t *testing.T) {
	s := parallelScene(t)
	s.database(2, "", nil)
	before := s.identities()
	s.killAfter("PATCH-persistentvolumeclaims-1", resizeArgs...)
	written := len(s.writes())

	terminal := s.Open(80, 24, "--view", "volumes")
	terminal.See(`data-db-0 +20Gi +20Gi`, `resize sts/db is interrupted +o resumes`, `● live`)
	terminal.Type("o")
	terminal.See(`Continue resize-db`, `data-db-1 +10Gi +20Gi`, `Stop it instead`)
	s.equal("writes before the answer", s.writes()[written:], "[]")
	terminal.Confirm()
	s.eventually("the operation", func() any { return s.lastOperation().State }, "done")
	s.isWhole(before, false)
}

func TestAFailureInTheConsoleSuggestsACompleteCommand(t *testing.T) {
	s := parallelScene(t)
	s.stalledDatabase(2)
	terminal := s.resizeInConsole()
	terminal.See(`0/2 PVCs`)
	terminal.Type("q")
	terminal.Confirm()
	s.ends(terminal.Process, 0, fmt.Sprintf("`ballast resume %s -n %s --context ballast-demo`", s.lastOperation().Name, s.Namespace))
}

// withKubelet stands in for the kubelets' summaries, which the sandbox lacks, and counts the requests.
func (s *scene) withKubelet(summary string) *atomic.Int32 {
	config := sandboxtest.Shared(s.t).RESTConfig()
	transport, err := rest.TransportFor(config)
	s.must(transport, err)
	target, err := url.Parse(config.Host)
	s.must(target, err)
	forward := &httputil.ReverseProxy{
		Transport: transport, FlushInterval: -1, Rewrite: func(r *httputil.ProxyRequest) { r.SetURL(target) },
		ErrorHandler: func(http.ResponseWriter, *http.Request, error) {},
	}
	var asked atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !strings.HasSuffix(r.URL.Path, "/proxy/stats/summary") {
			forward.ServeHTTP(w, r)
			return
		}
		asked.Add(1)
		_, _ = fmt.Fprint(w, summary)
	}))
	s.t.Cleanup(server.Close)
	s.Kubeconfig = filepath.Join(s.t.TempDir(), "kubeconfig")
	s.must(nil, clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters: map[string]*clientcmdapi.Cluster{"c": {Server: server.URL}}, Contexts: map[string]*clientcmdapi.Context{"c": {Cluster: "c"}}, CurrentContext: "c",
	}, s.Kubeconfig))
	return &asked
}

func TestUsageIsReadOnlyWhileSomeoneLooks(t *testing.T) {
	s := parallelScene(t)
	s.database(1, "", nil)
	asked := s.withKubelet(fmt.Sprintf(`{"pods":[{"volume":[{"name":"token","usedBytes":1,"capacityBytes":9},
		{"name":"data","usedBytes":9000,"availableBytes":1000,"capacityBytes":10500,"pvcRef":{"name":"data-db-0","namespace":%q}}]}]}`, s.Namespace))
	terminal := s.Open(120, 30, "--view", "overview")
	terminal.See(`db .*10Gi`, `z resize`)
	s.equal("requests to kubelets outside the Volumes view", asked.Load(), 0)
	terminal.Type("4")
	terminal.See(`data-db-0 .*█░ +90%`)
	row := s.rows()["data-db-0"]
	s.equal("usage", []int64{row.UsedBytes, row.TotalBytes}, "[9000 10000]")
}
