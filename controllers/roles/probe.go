package roles

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	labeldriver "github.com/ballast-ops/ballast/controllers/driver/labels"
	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/internal/worker"
)

// verifyEvery is how often a probe looks whether its last report still shows in its label.
const verifyEvery = 15 * time.Second

// prober reports one pod's role, in KubeBlocks' direct form.
type prober struct {
	client *kube.Client
	pod    *corev1.Pod
	// reported is the role in last, the Event that was sent last.
	reported string
	last     *corev1.Event
	verified time.Time
}

// Probe reads the role every so often and reports each change. A read that fails reports nothing.
func Probe(ctx context.Context, client *kube.Client, log *slog.Logger, name state.Name, every time.Duration, readRole func(context.Context) (string, error)) error {
	p := &prober{client: client}
	for p.pod == nil {
		pod, err := client.CoreV1().Pods(name.Namespace).Get(ctx, name.Name, metav1.GetOptions{})
		if err == nil {
			p.pod = pod
			break
		} else if ctx.Err() != nil {
			return nil
		} else if !kube.IsTransient(err) {
			return state.Refuse("cannot read its own pod %s: %w; check --pod, and give its service account get and list on pods, and get, create and update on events", name, err)
		}
		log.Warn("cannot reach the API server yet", "error", err)
		if worker.Sleep(ctx, 2*time.Second) != nil {
			return nil
		}
	}
	for complaint := ""; ; {
		role, err := readRole(ctx)
		if err == nil {
			role, err = roleName(role)
		}
		before := p.reported
		if err == nil {
			err = p.report(ctx, role)
		}
		if err != nil && ctx.Err() == nil && err.Error() != complaint {
			complaint = err.Error()
			log.Warn("no role reported", "error", err)
		} else if err == nil && (p.reported != before || complaint != "") {
			complaint = ""
			log.Info("role", "role", role, "was", before)
		}
		if worker.Sleep(ctx, every) != nil {
			return nil
		}
	}
}

func (p *prober) report(ctx context.Context, role string) error {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	events, now := p.client.CoreV1().Events(p.pod.Namespace), metav1.NowMicro()
	if p.last != nil && role == p.reported {
		if needed, err := p.needsRepeat(ctx); !needed {
			return err
		}
		if again, err := events.Get(ctx, p.last.Name, metav1.GetOptions{}); err == nil {
			again.Count, again.EventTime = again.Count+1, now
			if again, err = events.Update(ctx, again, metav1.UpdateOptions{}); err == nil {
				p.last = again
				return nil
			}
		}
	}
	message, _ := json.Marshal(map[string]string{"event": "Success", "operation": reasonDirect, "originalRole": p.reported, "role": role})
	sent, err := events.Create(ctx, &corev1.Event{
		ObjectMeta:     metav1.ObjectMeta{GenerateName: p.pod.Name + "-role-"},
		InvolvedObject: corev1.ObjectReference{APIVersion: "v1", Kind: "Pod", Namespace: p.pod.Namespace, Name: p.pod.Name, UID: p.pod.UID},
		Type:           corev1.EventTypeNormal, Reason: reasonDirect, Action: reasonDirect, Message: string(message), EventTime: now,
		ReportingController: "ballast.ops/probe", ReportingInstance: p.pod.Name[:min(len(p.pod.Name), 128)],
	}, metav1.CreateOptions{})
	if err != nil {
		return fmt.Errorf("cannot send the Event: %w", err)
	}
	p.reported, p.last, p.verified = role, sent, time.Now()
	return nil
}

// needsRepeat is true when the label lacks the role and no peer has it either, or the report was
// never handled. While a peer holds the role, repeating the claim would flip a Service between the two.
func (p *prober) needsRepeat(ctx context.Context) (bool, error) {
	if time.Since(p.verified) < verifyEvery || p.reported == "" {
		return false, nil
	}
	p.verified = time.Now()
	pods := p.client.CoreV1().Pods(p.pod.Namespace)
	own, err := pods.Get(ctx, p.pod.Name, metav1.GetOptions{})
	if err != nil || strings.EqualFold(own.Labels[roleLabel], p.reported) {
		return false, err
	}
	if stored, ok := parseVersion(own.Annotations[versionAnnotation]); !ok || stored.At < p.last.EventTime.UnixMicro() {
		return true, nil
	}
	peers, err := pods.List(ctx, metav1.ListOptions{LabelSelector: roleLabel})
	if err != nil {
		return false, err
	}
	workloadOf := labeldriver.New(nil).WorkloadOf
	return !slices.ContainsFunc(peers.Items, func(peer corev1.Pod) bool {
		return workloadOf(&peer) == workloadOf(own) && strings.EqualFold(peer.Labels[roleLabel], p.reported)
	}), nil
}
