package etcd

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/ballast-ops/ballast/controllers/driver/podclient"
	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
)

const defaultPort = 2379

// server returns the container that looks like etcd, or nil. It needs only what cached pods keep.
// TiDB's PD and other programs that embed etcd use its ports, and are not etcd.
func server(pod *corev1.Pod) *corev1.Container {
	if owner := metav1.GetControllerOfNoCopy(pod); owner != nil && owner.Kind == "Job" {
		return nil
	}
	return podclient.Find(pod, func(c *corev1.Container) bool {
		image := podclient.ImageName(c.Image)
		return image == "etcd" || podclient.Declares(c, defaultPort) && strings.Contains(image+" "+c.Name, "etcd") && !strings.Contains(image+" "+c.Name, "proxy")
	})
}

// access is the way into one member.
type access struct {
	isServer       bool
	api            *podclient.API
	user, password string
	// noLogin says why the password may be missing.
	noLogin error
	// etcdctl are the flags with which that program gets in, inside the container.
	etcdctl []string
	session *session
}

// session is what is learned from a member, and kept between requests.
type session struct {
	mu    sync.Mutex
	token string
	// quota belongs to one run of the container, which restarts tells.
	quota    int64
	restarts int32
}

// settings reads a flag, or else its variable, or else the configuration file.
type settings struct {
	*podclient.Container
	words []string
}

func (s settings) flag(ctx context.Context, name string) string {
	for i, word := range slices.Backward(s.words) {
		flag, value, joined := strings.Cut(word, "=")
		if strings.TrimLeft(flag, "-") != name || flag == name {
			continue
		} else if !joined && i+1 < len(s.words) && !strings.HasPrefix(s.words[i+1], "-") {
			value = s.words[i+1]
		}
		return s.Expand(ctx, value)
	}
	return s.Env(ctx, "ETCD_"+strings.ToUpper(strings.ReplaceAll(name, "-", "_")))
}

type configFile struct {
	ListenClientURLs string `json:"listen-client-urls"`
	Security         struct {
		CertFile      string `json:"cert-file"`
		KeyFile       string `json:"key-file"`
		TrustedCAFile string `json:"trusted-ca-file"`
	} `json:"client-transport-security"`
}

var listenURL = regexp.MustCompile(`(https?)://([^,/]*):(\d+)`)

func (d *Driver) readAccess(ctx context.Context, client corev1client.CoreV1Interface, pod *corev1.Pod) (found access, err error) {
	c := podclient.Inspect(client, pod, server(pod))
	if c.Spec == nil || c.OnlyRuns("etcdctl", "etcdutl") {
		return found, nil
	}
	s := settings{c, c.Words("etcd")}
	if slices.Contains(s.words, "grpc-proxy") || slices.Contains(s.words, "gateway") {
		return found, nil
	}
	var file configFile
	_ = yaml.Unmarshal([]byte(c.File(ctx, s.flag(ctx, "config-file"))), &file) // a running etcd has parsed it
	// The URL on loopback comes first, since a port-forward arrives there.
	urls := listenURL.FindAllStringSubmatch(cmp.Or(file.ListenClientURLs, s.flag(ctx, "listen-client-urls")), -1)
	url, reachable := lo.Find(urls, func(url []string) bool { return podclient.SkipsLoopback(url[2]) == d.dialer.Direct() })
	if !reachable {
		url = append(urls, []string{"", "", "", strconv.Itoa(defaultPort)})[0]
	}
	port, _ := strconv.Atoi(url[3])
	login := c.Login(ctx, podclient.LoginAnnotation)
	certFile, keyFile := cmp.Or(file.Security.CertFile, s.flag(ctx, "cert-file")), cmp.Or(file.Security.KeyFile, s.flag(ctx, "key-file"))
	var secure *tls.Config
	if url[1] == "https" || url[1] == "" && certFile != "" {
		caFile := cmp.Or(file.Security.TrustedCAFile, s.flag(ctx, "trusted-ca-file"))
		cert := c.File(ctx, certFile)
		if ca := cmp.Or(login["ca.crt"], c.File(ctx, caFile), cert); ca == "" && certFile == "" {
			secure = podclient.UnverifiedTLS() // with --auto-tls there is no CA
		} else {
			secure, err = podclient.PeerTLS(ca, podclient.LoginAnnotation, cmp.Or(login["tls.crt"], cert), cmp.Or(login["tls.key"], c.File(ctx, keyFile)))
		}
		found.etcdctl = []string{fmt.Sprintf("--endpoints=https://localhost:%d", port), "--insecure-skip-tls-verify"}
		if certFile != "" {
			found.etcdctl = append(found.etcdctl, state.ShellWord("--cert="+certFile), state.ShellWord("--key="+keyFile))
		}
	} else if port != defaultPort {
		found.etcdctl = []string{fmt.Sprintf("--endpoints=localhost:%d", port)}
	}
	if secure != nil || err != nil || !apierrors.IsForbidden(c.Err()) {
		err = cmp.Or(c.Err(), err)
	}
	// Many versions show their status with no password.
	found.noLogin = c.Try(func() {
		found.user = cmp.Or(login["username"], "root")
		found.password = cmp.Or(login["password"], c.Env(ctx, "ETCD_ROOT_PASSWORD"), c.EnvFile(ctx, "ETCD_ROOT_PASSWORD_FILE"))
	})
	if secure != nil && secure.VerifyConnection == nil && d.dialer.Direct() {
		found.password, found.noLogin = "", errors.New("its certificate cannot be verified, so no password is sent to its address")
	}
	found.isServer, found.session = true, &session{}
	found.api = d.dialer.API(d.dialer.TunnelTo(pod), port, secure, url[2] != "" && podclient.SkipsLoopback(url[2]))
	return found, err
}

// call signs in when etcd asks for that.
func (a access) call(ctx context.Context, pod *corev1.Pod, request podclient.Request, into any) error {
	a.session.mu.Lock()
	request.Authorization = a.session.token
	a.session.mu.Unlock()
	err := a.api.Decode(ctx, pod, request, into)
	var refusal *podclient.StatusError
	if !errors.As(err, &refusal) {
		return err
	} else if strings.Contains(refusal.Text, "CommonName") {
		return fmt.Errorf("etcd's gateway takes no certificate that has a Common Name; name a Secret with another in the pod annotation %s", podclient.LoginAnnotation)
	} else if refusal.Code != http.StatusUnauthorized && refusal.Code != http.StatusForbidden && !strings.Contains(refusal.Text, "user name") {
		return err
	} else if a.password == "" {
		return cmp.Or(a.noLogin, errLogin)
	}
	var signedIn struct{ Token string }
	login := podclient.Request{Path: "/v3/auth/authenticate", Body: map[string]string{"name": a.user, "password": a.password}}
	if err := a.api.Decode(ctx, pod, login, &signedIn); errors.As(err, &refusal) && strings.Contains(refusal.Text, "authentication failed") {
		return errLogin
	} else if err != nil {
		return err
	}
	a.session.mu.Lock()
	a.session.token, request.Authorization = signedIn.Token, signedIn.Token
	a.session.mu.Unlock()
	return a.api.Decode(ctx, pod, request, into)
}

var errLogin = fmt.Errorf("the password is missing or wrong; name a Secret with it in the pod annotation %s", podclient.LoginAnnotation)

var quotaMetric = regexp.MustCompile(`(?m)^etcd_server_quota_backend_bytes (\S+)`)

// readQuota is for versions before 3.6, which give it only among their metrics. It is zero if those are off.
func (a access) readQuota(ctx context.Context, pod *corev1.Pod) int64 {
	a.session.mu.Lock()
	quota, restarts := a.session.quota, a.session.restarts
	a.session.mu.Unlock()
	if quota != 0 && restarts == kube.PodRestarts(pod) {
		return max(quota, 0)
	}
	metrics, err := a.api.Do(ctx, pod, podclient.Request{Path: "/metrics"})
	if quota = -1; metrics == nil && err != nil {
		return 0
	} else if match := quotaMetric.FindSubmatch(metrics); match != nil {
		bytes, _ := strconv.ParseFloat(string(match[1]), 64)
		quota = cmp.Or(int64(bytes), -1)
	}
	a.session.mu.Lock()
	defer a.session.mu.Unlock()
	a.session.quota, a.session.restarts = quota, kube.PodRestarts(pod)
	return max(quota, 0)
}
