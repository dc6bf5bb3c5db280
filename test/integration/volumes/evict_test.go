//go:build integration

package volumes

import (
	"crypto/tls"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/cert"

	"github.com/ballast-ops/ballast/test/sandboxtest"
)

// pd stands in for PD. Store N+1 is pod N, and each reading moves ten leaders off an evicted store.
type pd struct {
	mu       sync.Mutex
	leaders  [2]int
	evicting [2]bool
	stuck    bool
	// log holds each eviction, restoration and resize, in order.
	log []string
}

func (p *pd) state() any {
	p.mu.Lock()
	defer p.mu.Unlock()
	return fmt.Sprint(p.evicting, " ", strings.Join(p.log, ", "))
}

func (p *pd) edit(change func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	change()
}

func (p *pd) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	p.mu.Lock()
	defer p.mu.Unlock()
	var listed []string
	switch call := r.Method + " " + strings.TrimPrefix(r.URL.Path, "/pd/api/v1"); call {
	case "GET /stores":
		for i := range p.leaders {
			if p.evicting[i] && !p.evicting[1-i] && !p.stuck && p.leaders[i] > 0 {
				p.leaders[i], p.leaders[1-i] = p.leaders[i]-10, p.leaders[1-i]+10
			}
			listed = append(listed, fmt.Sprintf(`{"store":{"id":%d,"address":"basic-tikv-%d:20160","state_name":"Up"},"status":{"leader_count":%d}}`, i+1, i, p.leaders[i]))
		}
		_, _ = fmt.Fprintf(w, `{"stores":[%s]}`, strings.Join(listed, ","))
	case "GET /schedulers":
		if listed = []string{"balance-leader-scheduler"}; p.evicting != [2]bool{} {
			listed = append(listed, "evict-leader-scheduler")
		}
		_ = json.NewEncoder(w).Encode(listed)
	case "GET /scheduler-config/evict-leader-scheduler/list":
		for i, evicting := range p.evicting {
			if evicting {
				listed = append(listed, fmt.Sprintf(`"%d":[]`, i+1))
			}
		}
		_, _ = fmt.Fprintf(w, `{"store-id-ranges":{%s}}`, strings.Join(listed, ","))
	case "POST /schedulers":
		var body struct {
			Name  string
			Store int `json:"store_id"`
		}
		if json.NewDecoder(r.Body).Decode(&body) != nil || body.Name != "evict-leader-scheduler" || p.evicting[body.Store-1] {
			http.Error(w, "scheduler existed", http.StatusInternalServerError)
			return
		}
		p.evicting[body.Store-1], p.log = true, append(p.log, fmt.Sprint("evict ", body.Store))
	case "DELETE /schedulers/evict-leader-scheduler-1", "DELETE /schedulers/evict-leader-scheduler-2":
		store := int(call[len(call)-1] - '0')
		if !p.evicting[store-1] {
			http.NotFound(w, r)
			return
		}
		p.evicting[store-1], p.log = false, append(p.log, fmt.Sprint("restore ", store))
	default:
		http.NotFound(w, r)
	}
}

// tidbWithPD serves the stand-in on the PD pod's own loopback address.
func (s *scene) tidbWithPD(secure *tls.Config) *pd {
	s.member(s.tidb(), "pd", 1)
	pod, err := s.client.CoreV1().Pods(s.Namespace).Get(s.t.Context(), "basic-pd-0", metav1.GetOptions{})
	s.must(pod, err)
	listener, err := net.Listen("tcp", net.JoinHostPort(pod.Status.PodIP, "2379"))
	s.must(listener, err)
	if secure != nil {
		listener = tls.NewListener(listener, secure)
	}
	p := &pd{leaders: [2]int{20, 20}}
	server := &http.Server{Handler: p}
	go func() { _ = server.Serve(listener) }()
	s.t.Cleanup(func() { _ = server.Close() })
	return p
}

func TestLeadersLeaveEachStoreBeforeItsVolumeChanges(t *testing.T) {
	s := parallelScene(t)
	p := s.tidbWithPD(nil)
	changed := map[string]bool{}
	s.proxy.AfterWrite(func(n int, r sandboxtest.Request) {
		if n > 0 && strings.Contains(r.Path, "persistentvolumeclaims") && !changed[r.Path] {
			changed[r.Path] = true
			p.edit(func() { p.log = append(p.log, fmt.Sprint("grow with ", p.leaders)) })
		}
	})
	s.Must(tikvArgs("--evict-leaders")...)
	s.equal("PD", p.state(), "[false false] evict 1, grow with [0 40], restore 1, evict 2, grow with [40 0], restore 2")

	p.edit(func() { p.log = nil })
	s.Must(tikvArgs("--size", "30Gi")...)
	s.equal("PD without the flag", p.state(), "[false false] ")
}

func TestPDIsReachedWithTheClustersClientCertificate(t *testing.T) {
	s := parallelScene(t)
	chain, key, err := cert.GenerateSelfSignedCertKey("basic-pd."+s.Namespace, nil, nil)
	s.must(chain, err)
	pair, err := tls.X509KeyPair(chain, key)
	s.must(pair, err)
	p := s.tidbWithPD(&tls.Config{Certificates: []tls.Certificate{pair}, ClientAuth: tls.RequireAnyClientCert})
	s.patchCluster(`{"spec":{"tlsCluster":{"enabled":true}}}`)
	s.refuses("basic-cluster-client-secret", tikvArgs("--evict-leaders")[1:]...)
	s.must(s.client.CoreV1().Secrets(s.Namespace).Create(t.Context(), &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: "basic-cluster-client-secret"}, Data: map[string][]byte{"tls.crt": chain, "tls.key": key, "ca.crt": chain},
	}, metav1.CreateOptions{}))
	s.Must(tikvArgs("--evict-leaders")...)
	s.equal("PD", p.state(), "[false false] evict 1, restore 1, evict 2, restore 2")
}

func TestAnEvictionIsAlwaysUndone(t *testing.T) {
	stuck := func(t *testing.T) (*scene, *pd) {
		s := parallelScene(t)
		p := s.tidbWithPD(nil)
		p.edit(func() { p.stuck = true })
		return s, p
	}
	const undone = "[false false] evict 1, restore 1"
	t.Run("ctrl-c", func(t *testing.T) {
		s, p := stuck(t)
		resize := s.Start(tikvArgs("--evict-leaders")...)
		resize.WaitFor("evicting leaders from basic-tikv-0, 20 left")
		resize.Signal(syscall.SIGINT)
		s.ends(resize, 1, "interrupted")
		s.equal("PD", p.state(), undone)
	})
	t.Run("kill, then cancel", func(t *testing.T) {
		s, p := stuck(t)
		resize := s.Start(tikvArgs("--evict-leaders")...)
		resize.WaitFor("evicting leaders")
		resize.Kill()
		s.colleague().Expect(0, "cancelled", "cancel", s.lastOperation().Name, "--yes")
		s.equal("PD", p.state(), undone)
		s.equal("spec", s.tikvSpec(), "10Gi 2Gi")
	})
	t.Run("failure", func(t *testing.T) {
		s, p := stuck(t)
		p.edit(func() { p.stuck = false })
		s.Expect(1, "the largest volume", tikvArgs("--evict-leaders", "--size", "100Ti")...)
		s.equal("PD", p.state(), undone)
	})
	t.Run("timeout", func(t *testing.T) {
		s, p := stuck(t)
		s.patchCluster(`{"spec":{"tikv":{"evictLeaderTimeout":"500ms"}}}`)
		s.Expect(0, "20 leaders had not left when the timeout ran out", tikvArgs("--evict-leaders")...)
		s.equal("PD", p.state(), undone+", evict 2, restore 2")
	})
	t.Run("kill after the last PVC", func(t *testing.T) {
		s, p := stuck(t)
		p.edit(func() { p.stuck = false })
		s.killAfter("PATCH-persistentvolumeclaims-4", tikvArgs("--evict-leaders")...)
		s.colleague().Must(tikvArgs("--evict-leaders")...)
		s.equal("PD", p.state(), undone+", evict 2, restore 2")
	})
	t.Run("but not someone else's", func(t *testing.T) {
		s, p := stuck(t)
		s.patchCluster(`{"spec":{"tikv":{"evictLeaderTimeout":"1ms"}}}`)
		p.edit(func() { p.evicting[0] = true })
		s.Expect(0, "someone else is evicting", tikvArgs("--evict-leaders")...)
		s.equal("PD", p.state(), "[true false] evict 2, restore 2")
	})
}

func TestBesideTheOperatorLeadersLeaveByAnnotation(t *testing.T) {
	s := newScene(t)
	s.tidb()
	s.operatorRuns()
	// The second pod has no store, and must not be waited for.
	report := func(leaders int, record string) {
		s.patchCluster(fmt.Sprintf(`{"status":{"tikv":{"evictLeader":{"basic-tikv-0":%s},
			"stores":{"1":{"id":"1","ip":"a","podName":"basic-tikv-0","state":"Up","leaderCount":%d}}}}}`, record, leaders))
	}
	asked := func() any { return s.pods()[0].Annotations["tidb.pingcap.com/evict-leader"] }
	report(7, "null")
	resize := s.Start(tikvArgs("--evict-leaders")...)
	s.eventually("the annotation", asked, "none")
	expiry, err := time.Parse(time.RFC3339, s.pods()[0].Annotations["tidb.pingcap.com/tikv-evict-leader-expiration-time"])
	s.must(expiry, err)
	s.equal("it expires within the hour", time.Until(expiry) > 0 && time.Until(expiry) < time.Hour, true)
	resize.WaitFor("7 left")
	s.equal("spec while leaders remain", s.tikvSpec(), "10Gi 2Gi")

	report(0, `{"value":"none"}`)
	s.eventually("spec", s.tikvSpec, "20Gi 2Gi")
	s.operatorGrows("tikv-basic-tikv-0", "20Gi")
	s.eventually("the annotation", asked, "")
	report(3, "null")
	resize.WaitFor("tikv-basic-tikv-1: waiting for the TiDB operator")
	s.operatorGrows("tikv-basic-tikv-1", "20Gi")
	s.ends(resize, 0, "basic-tikv-1: it has no store")
	s.equal("annotations left", s.pods()[0].Annotations, "map[]")
}
