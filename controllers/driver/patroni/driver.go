// Package patroni is the driver for PostgreSQL under Patroni: plain, or run by the operators of
// Zalando, Crunchy or Percona. It asks each member's REST API.
package patroni

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/samber/lo"
	"github.com/samber/lo/parallel"
	corev1 "k8s.io/api/core/v1"

	"github.com/ballast-ops/ballast/controllers/driver/podclient"
	"github.com/ballast-ops/ballast/controllers/driver/postgres"
	"github.com/ballast-ops/ballast/controllers/workload"
	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
)

// Driver implements workload.Driver, workload.MemberReader, workload.Switcher and workload.OperatorRestarter.
type Driver struct {
	dialer *podclient.Dialer
	access *podclient.PerPod[access]
}

// New dials nothing.
func New(dialer *podclient.Dialer) *Driver {
	d := &Driver{dialer: dialer}
	d.access = podclient.NewPerPod(dialer, d.readAccess)
	return d
}

// Detect implements workload.Driver.
func (*Driver) Detect(pods []*corev1.Pod) bool {
	return slices.ContainsFunc(pods, func(pod *corev1.Pod) bool { return Server(pod) != nil })
}

// reply is all that one pod has told.
type reply struct {
	postgres.Instance
	status status
	// notServer is true for a pod that only shares the image.
	notServer bool
	// annotated says why the pod's annotation stood in for the API, if it did.
	annotated error
}

// ReadMember implements workload.MemberReader.
func (d *Driver) ReadMember(ctx context.Context, pod *corev1.Pod) workload.Member {
	return d.ask(ctx, pod).Member
}

func (d *Driver) ask(ctx context.Context, pod *corev1.Pod) (r reply) {
	// A member that is paused, or that has never run, may show no sign of Patroni.
	server := cmp.Or(Server(pod), &pod.Spec.Containers[0])
	r.Name, r.Pod, r.Container, r.IP = pod.Name, pod, server.Name, pod.Status.PodIP
	way, err := d.access.Get(ctx, pod)
	if r.notServer = err == nil && !way.isServer; r.notServer {
		err = podclient.ErrNotRunning
	}
	if err = cmp.Or(podclient.CheckRunning(pod, server), err); err == nil {
		err = way.api.Decode(ctx, pod, podclient.Request{Path: "/patroni"}, &r.status)
	}
	if err == nil && r.status.State == "" {
		err = errors.New("the answer to /patroni has no state, so it is not Patroni's")
	}
	r.AsksPassword = way.asksPassword
	published, found := annotationOf(pod)
	switch hangs := errors.Is(err, podclient.ErrNoAnswer); {
	case err == nil:
		r.status.describe(&r.Instance)
		r.ListsSenders = true
		if r.Primary && r.Down == "" {
			if err := way.postmaster.Check(ctx, pod); err != nil {
				podclient.Blame(&r.Member, "PostgreSQL", err)
				r.State = lo.Ternary(r.Down == "", r.State, "no answer")
			}
		}
	case found && (!podclient.IsDown(err) && kube.PodReady(pod) || hangs && way.postmaster.Check(ctx, pod) == nil):
		r.status, r.annotated = published.asStatus(), err
		r.status.describe(&r.Instance)
	default:
		podclient.Blame(&r.Member, "Patroni", err)
	}
	if err != nil && !podclient.IsDown(err) && !errors.Is(err, podclient.ErrForbidden) {
		d.access.Invalidate(pod.UID)
	}
	return r
}

// Observe implements workload.Driver.
func (d *Driver) Observe(ctx context.Context, _ state.Name, pods []*corev1.Pod) (seen workload.Topology, _ error) {
	replies := parallel.Map(pods, func(pod *corev1.Pod, _ int) reply { return d.ask(ctx, pod) })
	if !slices.ContainsFunc(replies, func(r reply) bool { return !r.notServer }) {
		return seen, nil
	}
	replies = slices.DeleteFunc(replies, func(r reply) bool { return r.notServer && kube.PodReady(r.Pod) && !workload.IsPaused(r.Pod) })
	settings, err := d.readConfig(ctx, replies)
	seen = workload.Topology{Source: "patroni", Product: "Patroni", Unchecked: err}
	instances := lo.Map(replies, func(r reply, _ int) postgres.Instance { return r.Instance })
	lagLimit := lo.FromPtrOr(settings.MaximumLag, defaultMaximumLag)
	askAgain := func(i int) postgres.Instance { return d.ask(ctx, replies[i].Pod).Instance }
	if lagLimit <= 0 || slices.ContainsFunc(replies, func(r reply) bool { return r.annotated != nil }) {
		lagLimit = max(lagLimit, annotatedLagLimit)
	}
	postgres.Relate(ctx, instances, lagLimit, askAgain)
	if primary := postgres.Primary(instances); primary != nil {
		seen.Standby = primary.Role == "standby_leader"
		applySynchronousMode(settings, primary, instances)
	} else {
		seen.PrimaryElsewhere = d.leadsElsewhere(ctx, replies)
	}
	seen.Members = postgres.Members(instances)
	addConditions(&seen, settings, replies)
	return seen, ctx.Err()
}

// annotatedLagLimit allows for annotations that were written up to a loop apart.
const annotatedLagLimit = 16 << 20

// get asks the first member whose API has answered.
func (d *Driver) get(ctx context.Context, replies []reply, path string, into any) error {
	answered, found := lo.Find(replies, func(r reply) bool { return r.status.State != "" && r.annotated == nil })
	if !found {
		return errNoAPI
	}
	way, err := d.access.Get(ctx, answered.Pod)
	if err == nil {
		err = way.api.Decode(ctx, answered.Pod, podclient.Request{Path: path}, into)
	}
	if err != nil {
		return fmt.Errorf("cannot read Patroni's %s from %s: %w", path, answered.Name, err)
	}
	return nil
}

var errNoAPI = errors.New("no member's Patroni answers")

func (d *Driver) readConfig(ctx context.Context, replies []reply) (settings config, _ error) {
	if err := d.get(ctx, replies, "/config", &settings); !errors.Is(err, errNoAPI) {
		return settings, err
	}
	return settings, nil
}

// cluster is the reply to GET /cluster.
type cluster struct {
	Members []struct{ Name, Role, Host string } `json:"members"`
}

// leadsElsewhere spots a leader in another StatefulSet, or in another Kubernetes cluster.
func (d *Driver) leadsElsewhere(ctx context.Context, replies []reply) bool {
	var all cluster
	if slices.ContainsFunc(replies, func(r reply) bool { return !r.Replica || r.status.Unlocked }) || d.get(ctx, replies, "/cluster", &all) != nil {
		return false
	}
	ours, _ := kube.SplitOrdinal(replies[0].Name)
	for _, member := range all.Members {
		stem, _ := kube.SplitOrdinal(member.Name)
		if strings.HasSuffix(member.Role, "leader") && stem != ours && replies[0].Pod.Labels[crunchyPrefix+"cluster"] == "" {
			return true
		}
	}
	return false
}

// applySynchronousMode follows Patroni, which then promotes only a synchronous standby.
func applySynchronousMode(settings config, primary *postgres.Instance, instances []postgres.Instance) {
	if !isOn(settings.SynchronousMode) || !primary.ListsSenders || primary.Role == "standby_leader" {
		return
	}
	for i := range instances {
		if replica := &instances[i]; replica.Replica && !replica.Synchronous {
			replica.Unfit = cmp.Or(replica.Unfit, "is not a synchronous standby")
		}
	}
	primary.NeedsReplicas = lo.Ternary(isOn(settings.Strict), 1, 0)
	if isOn(settings.Strict) && !slices.ContainsFunc(primary.Senders, postgres.Sender.Synchronous) {
		primary.Refuses = "holds every commit, since synchronous_mode_strict is on and it has no synchronous standby"
	}
}

func addConditions(seen *workload.Topology, settings config, replies []reply) {
	var hung []reply
	for _, r := range replies {
		if r.status.PendingRestart {
			seen.PendingRestart = append(seen.PendingRestart, r.Name)
		}
		switch {
		case errors.Is(r.annotated, podclient.ErrNoAnswer):
			hung = append(hung, r)
		case r.annotated != nil:
			seen.Unchecked = cmp.Or(seen.Unchecked, fmt.Errorf("only the annotation of %s was read, which does not show a server that hangs: %w", r.Name, r.annotated))
		}
		if (settings.Pause || r.status.Pause) && seen.NoFailover == nil && r.Down == "" {
			seen.NoFailover = errors.New("Patroni is paused") //nolint:staticcheck // a name
			seen.FailoverFix = workload.Run(state.Kubectl("exec").With(r.Name, "-c", r.Container).In(r.Pod.Namespace).Then("patronictl", "resume"))
		} else if r.status.Failsafe && seen.NoFailover == nil {
			seen.NoFailover = fmt.Errorf("%s is in failsafe mode, since Patroni cannot reach its configuration store", r.Name)
		}
	}
	if len(hung) > 0 {
		evidence := fmt.Sprintf("Patroni does not answer in %s, while PostgreSQL runs on with nothing to demote it", hung[0].Name)
		seen.Disagreement = errors.New(evidence)
		seen.Conditions = append(seen.Conditions, workload.Condition{
			Severity: state.Problem, Check: "patroni-hangs", Evidence: evidence, Fix: workload.ReadLog(hung[0].Pod.Namespace, hung[0].Name, hung[0].Container),
		})
	}
}
