// Package cnpg is the driver for CloudNativePG. It asks each instance's status port, since the
// Cluster says "healthy" with no replica streaming.
package cnpg

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"
	"github.com/samber/lo/parallel"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/ballast-ops/ballast/controllers/driver/podclient"
	"github.com/ballast-ops/ballast/controllers/driver/postgres"
	"github.com/ballast-ops/ballast/controllers/workload"
	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
)

const (
	statusPort    = 8000
	containerName = "postgres"
	clusterLabel  = "cnpg.io/cluster"
	roleLabel     = "cnpg.io/instanceRole"
	// lagLimit is one WAL segment. The operator has no limit of its own.
	lagLimit = 16 << 20
)

// Driver implements workload.Driver, and all its optional parts but workload.Writer.
type Driver struct {
	dialer   *podclient.Dialer
	access   *podclient.PerPod[access]
	operator presence
}

// New dials nothing.
func New(dialer *podclient.Dialer) *Driver {
	d := &Driver{dialer: dialer}
	d.access = podclient.NewPerPod(dialer, d.readAccess)
	return d
}

func (d *Driver) clusters() *kube.Informer[*unstructured.Unstructured] {
	return d.dialer.Cache.Custom(kube.ResourceOf(state.KindCluster), trimCluster)
}

// OnDeclared implements workload.Declarer.
func (d *Driver) OnDeclared(changed func(state.Name)) {
	d.clusters().OnChange(func(before, after *unstructured.Unstructured) { changed(kube.NameOf(cmp.Or(after, before))) })
}

// Declares implements workload.Declarer.
func (d *Driver) Declares(name state.Name) bool {
	_, found := d.clusters().Get(name.Namespace, name.Name)
	return found
}

// Detect implements workload.Driver.
func (*Driver) Detect(pods []*corev1.Pod) bool {
	return slices.ContainsFunc(pods, func(pod *corev1.Pod) bool { return server(pod) != nil })
}

func server(pod *corev1.Pod) *corev1.Container {
	if pod.Labels["cnpg.io/podRole"] != "instance" {
		return nil
	}
	return podclient.Find(pod, func(c *corev1.Container) bool { return c.Name == containerName && podclient.Declares(c, statusPort) })
}

type access struct {
	api        *podclient.API
	postmaster *postgres.Postmaster
}

// readAccess goes on without a CA that it may not read: that Secret also holds the CA's key, and
// nothing secret is sent.
func (d *Driver) readAccess(ctx context.Context, client corev1client.CoreV1Interface, pod *corev1.Pod) (found access, err error) {
	c := podclient.Inspect(client, pod, cmp.Or(server(pod), &pod.Spec.Containers[0]))
	var secure *tls.Config
	if slices.Contains(c.Spec.Command, "--status-port-tls") {
		name := pod.Labels[clusterLabel]
		ca := c.Secret(ctx, cmp.Or(d.clusterOf(pod.Namespace, name).Status.Certificates.ServerCASecret, name+"-ca"))["ca.crt"]
		if err = c.Err(); ca != "" {
			secure, err = podclient.PeerTLS(ca, podclient.LoginAnnotation, "", "")
		} else if err == nil || apierrors.IsForbidden(err) {
			secure, err = podclient.UnverifiedTLS(), nil
		}
	}
	tunnel := d.dialer.TunnelTo(pod)
	return access{d.dialer.API(tunnel, statusPort, secure, false), postgres.NewPostmaster(d.dialer, tunnel, postgres.DefaultPort, false)}, err
}

// clusterOf is empty for a Cluster that is not known.
func (d *Driver) clusterOf(namespace, name string) (c cluster) {
	if object, found := d.clusters().Get(namespace, name); found {
		return decode(object)
	}
	return c
}

var errSilentManager = errors.New("its instance manager gave no answer in time, though PostgreSQL takes connections")

// reply is all that one pod has told.
type reply struct {
	postgres.Instance
	status status
}

// ReadMember implements workload.MemberReader.
func (d *Driver) ReadMember(ctx context.Context, pod *corev1.Pod) workload.Member {
	return d.ask(ctx, d.clusterOf(pod.Namespace, pod.Labels[clusterLabel]), pod).Member
}

func (d *Driver) ask(ctx context.Context, c cluster, pod *corev1.Pod) (r reply) {
	r.Name, r.Pod, r.Container = pod.Name, pod, containerName
	way, err := d.access.Get(ctx, pod)
	if err = cmp.Or(podclient.CheckRunning(pod, &corev1.Container{Name: containerName}), err); err == nil {
		err = way.api.Decode(ctx, pod, podclient.Request{Path: "/pg/status"}, &r.status)
	}
	switch failure := (*podclient.StatusError)(nil); {
	case errors.As(err, &failure) && failure.Code == http.StatusInternalServerError:
		describeFailure(&r.Instance, failure.Text)
	// A busy instance manager is no outage while PostgreSQL answers.
	case errors.Is(err, podclient.ErrNoAnswer) && kube.PodReady(pod) && way.postmaster.Check(ctx, pod) == nil:
		r.Unread = errSilentManager
	case err != nil:
		podclient.Blame(&r.Member, "its instance manager", err)
		if r.Unread != nil && !errors.Is(err, podclient.ErrForbidden) {
			d.access.Invalidate(pod.UID)
		}
	case r.status.SystemID == "" && r.status.MaskedError == "" && !r.status.Rewinding:
		r.Unread = errors.New("the answer to /pg/status is empty")
	default:
		r.status.describe(&r.Instance)
	}
	if c.isReplica() && r.Replica && pod.Name == c.Status.CurrentPrimary {
		r.Role, r.Primary, r.Replica = "standby_leader", true, false
	}
	if r.Primary && r.Down == "" {
		if err := way.postmaster.Check(ctx, pod); err != nil {
			podclient.Blame(&r.Member, "PostgreSQL", err)
			r.State = lo.Ternary(r.Down == "", r.State, "no answer")
		}
	}
	if c.fences(pod.Name) {
		r.Down, r.State, r.Reason, r.CatchingUp = workload.NoAnswer, "fenced", "it is fenced by the annotation "+fencedAnnotation, false
		r.Fix = workload.Run(state.Kubectl("annotate").With(kubectlName(c.Metadata.Name), fencedAnnotation+"-").In(pod.Namespace))
	}
	return r
}

// kubectlName tells the resource from other projects' clusters.
func kubectlName(name string) string { return "clusters.postgresql.cnpg.io/" + name }

// Observe implements workload.Driver.
func (d *Driver) Observe(ctx context.Context, name state.Name, pods []*corev1.Pod) (seen workload.Topology, _ error) {
	if err := d.clusters().WaitSynced(ctx); err != nil {
		return seen, err
	}
	c := d.clusterOf(name.Namespace, name.Name)
	seen = workload.Topology{
		Source: "cnpg", Product: "CloudNativePG", Target: state.Ref{Kind: state.KindCluster, Namespace: name.Namespace, Name: name.Name},
		Declared: c.Spec.Instances, Standby: c.isReplica(), Planned: c.planned(time.Now()), Operator: "CloudNativePG", MovesOnCordon: true,
	}
	if source := d.clusters().State(name.Namespace); source != state.Live && source != state.NotInstalled {
		seen.Unchecked = fmt.Errorf("its Cluster was not read: the list of clusters.postgresql.cnpg.io is %s", source)
	}
	if c.Metadata.Annotations[hibernationAnnotation] == "on" {
		seen.Declared, seen.Planned, seen.Independent = 0, "CloudNativePG: hibernated", true
	} else {
		d.addOperator(ctx, &seen)
	}
	replies := parallel.Map(pods, func(pod *corev1.Pod, _ int) reply { return d.ask(ctx, c, pod) })
	markCutOff(c, replies)
	instances := lo.Map(replies, func(r reply, _ int) postgres.Instance { return r.Instance })
	postgres.Relate(ctx, instances, lagLimit, func(i int) postgres.Instance { return d.ask(ctx, c, pods[i]).Instance })
	primary := postgres.Primary(instances)
	if primary != nil && primary.ListsSenders {
		applyPrimarySettings(c, primary)
		if role := primary.Pod.Labels[roleLabel]; role != "" && role != "primary" && primary.Refuses == "" {
			primary.Refuses = fmt.Sprintf("is not behind the Service %s-rw, since the operator has not labelled it primary", name.Name)
		}
	}
	seen.Members = postgres.Members(instances)
	for _, r := range replies {
		if r.status.PendingRestart {
			seen.PendingRestart = append(seen.PendingRestart, r.Name)
		}
		if primary != nil && r.Name == primary.Name {
			seen.Conditions = primaryConditions(c, r, seen.Members)
		}
	}
	if c.Status.TargetPrimary != c.Status.CurrentPrimary {
		seen.Disagreement = fmt.Errorf("CloudNativePG is moving the primary from %s to %s", c.Status.CurrentPrimary, c.Status.TargetPrimary)
	}
	return seen, ctx.Err()
}

// markCutOff takes a silent primary for down once every replica has lost it too.
func markCutOff(c cluster, replies []reply) {
	lostIt := lo.CountBy(replies, func(r reply) bool { return r.Replica && r.Down == "" && !r.status.Receiving })
	for i := range replies {
		if r := &replies[i]; errors.Is(r.Unread, errSilentManager) && r.Name == c.Status.CurrentPrimary && lostIt == len(replies)-1 && lostIt > 0 {
			r.Unread, r.Down, r.Reason = nil, workload.NoAnswer, "its instance manager does not answer, and no replica reaches it"
		}
	}
}

func applyPrimarySettings(c cluster, primary *postgres.Instance) {
	// An instance that streams becomes synchronous as soon as a new setting is in force.
	counts := func(s postgres.Sender) bool {
		return s.Synchronous() || s.State == "streaming" && strings.HasPrefix(s.Name, c.Metadata.Name+"-")
	}
	primary.NeedsReplicas = c.standbysNeeded()
	if have := lo.CountBy(primary.Senders, counts); have < c.standbysNeeded() {
		primary.Refuses = fmt.Sprintf("holds every commit, since it has %d of the %s that it needs", have, state.Count(c.standbysNeeded(), "synchronous standby"))
	}
	if timeout := lo.FromPtrOr(c.Spec.SmartShutdownTimeout, 180); timeout > 0 {
		primary.RestartNote = fmt.Sprintf("While a session stays open, a paused %s refuses new connections for up to %d s (smartShutdownTimeout), and no replica takes over. That cannot be cut short.", primary.Name, timeout)
	}
}

func primaryConditions(c cluster, primary reply, members []workload.Member) (conditions []workload.Condition) {
	namespace := primary.Pod.Namespace
	if s := primary.status; s.archiveFails() {
		conditions = append(conditions, workload.Condition{
			Severity: state.Problem, Check: "archiving-fails", Fix: workload.ReadLog(namespace, primary.Name, containerName),
			Evidence: fmt.Sprintf("%s cannot archive WAL, so a backup cannot be restored past %s, and its disk fills", primary.Name, s.LastFailedWAL),
			Detail:   lo.FromPtr(meta.FindStatusCondition(c.Status.Conditions, "ContinuousArchiving")).Message,
		})
	}
	if names, words := primary.status.inactiveSlots(members); len(names) > 0 {
		drop := state.Kubectl("exec").With(primary.Name, "-c", containerName).In(namespace).
			Then("psql", "-c", state.ShellWord(fmt.Sprintf("select pg_drop_replication_slot($$%s$$)", names[0])))
		conditions = append(conditions, workload.Condition{
			Severity: state.Warning, Check: "inactive-slot", Evidence: "nothing reads a replication slot, which keeps WAL on disk: " + state.JoinMax(words, 3),
			Fix: workload.Advise("start its consumer; if that is gone for good, run %s", drop.Hint()),
		})
	}
	return conditions
}
