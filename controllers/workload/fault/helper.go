package fault

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/internal/worker"
)

const helperPrefix = "fault.ballast.ops/"

// Helper is the note on a pod that an ephemeral container holds a fault in.
type Helper struct {
	Version int       `json:"version"`
	Owner   Owner     `json:"owner"`
	Slot    string    `json:"slot"`
	Until   time.Time `json:"until"`
	// Limit is how many seconds the fault lasts from the start of its container. With InKernel, it
	// ends then even if that container was killed.
	Limit    int  `json:"limit,omitempty"`
	InKernel bool `json:"inKernel,omitempty"`
	// Device and Shapes say which traffic a tc fault has claimed.
	Device string         `json:"device,omitempty"`
	Shapes []netip.Prefix `json:"shapes,omitempty"`

	id string
}

// id names the containers, files, rules and annotation of one injection.
func (i Injection) id() string {
	return fmt.Sprintf("ballast-%.5x", sha256.Sum256(fmt.Append(nil, i.Owner.UID, i.Target.UID, i.Slot, i.Round)))
}

// HelpersOf reads a pod's notes of network and stress faults.
func HelpersOf(pod *corev1.Pod) []Helper {
	var helpers []Helper
	for key, text := range pod.Annotations {
		var note Helper
		if id, ok := strings.CutPrefix(key, helperPrefix); ok && json.Unmarshal([]byte(text), &note) == nil && note.Version == tagVersion {
			note.id, note.Owner.Kind, note.Owner.Name = id, state.Sanitize(note.Owner.Kind), state.Sanitize(note.Owner.Name)
			helpers = append(helpers, note)
		}
	}
	return helpers
}

// job is a fault that an ephemeral container holds. setUp and tearDown are constant shell text;
// all that varies reaches them as variables or arguments.
type job struct {
	setUp, tearDown string
	variables       map[string]string
	arguments       []string
	security        *corev1.SecurityContext
	note            Helper
}

// The containers of a pod share /dev/shm, so the three roles signal each other with files there.
// "hold" sets the fault up, and tears it down at the deadline whatever becomes of ballast. It
// does nothing if its annotation was removed before it could start. "check" ends once the fault
// is in place, and "stop" ends it early.
const helperScript = `
on=/dev/shm/$ID.on stop=/dev/shm/$ID.stop failed=/dev/shm/$ID.failed
await() { tries=$1; shift; until "$@"; do tries=$((tries - 1)); [ $tries -gt 0 ] || return 1; sleep 0.2; done; }
settled() { [ -e "$on" ] || [ -e "$failed" ]; }
alive() { [ -z "$worker" ] || kill -0 "$worker" 2>/dev/null; }
worker=
case $ROLE in
hold)
  end=$(($(date +%s) + LIMIT))
  [ "$UNTIL" -lt "$end" ] && end=$UNTIL
  due() { [ -e "$stop" ] || [ "$(date +%s)" -ge "$end" ]; }
  if [ -z "$ARMED" ] || due; then exit 0; fi
  trap 'end=0' TERM INT
  if ! set_up "$@"; then tear_down 2>/dev/null; : >"$failed"; exit 1; fi
  : >"$on"
  until due; do alive || { rm -f "$on"; wait "$worker"; echo "it ended early"; exit 1; }; sleep 0.25; done
  tear_down || exit 1
  rm -f "$on" "$stop" ;;
check)
  [ -n "$ARMED" ] || exit 0
  await 150 settled
  rm -f "$failed"
  [ -e "$on" ] || { echo "the fault did not come into place"; exit 1; } ;;
stop)
  : >"$stop"
  await 15 test ! -e "$on" || { tear_down && rm -f "$on"; } ;;
esac`

func rootWith(capability corev1.Capability) *corev1.SecurityContext {
	return &corev1.SecurityContext{
		RunAsUser: new(int64(0)), RunAsNonRoot: new(false), AllowPrivilegeEscalation: new(false),
		Capabilities: &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}, Add: []corev1.Capability{capability}},
	}
}

// literal keeps Kubernetes from expanding $(NAME) in a container's command or environment.
func literal(text string) string { return strings.ReplaceAll(text, "$", "$$") }

func (c Injector) holder(j job, injection Injection) corev1.EphemeralContainer {
	id := injection.id()
	script := "set_up() {\n" + j.setUp + "\n}\ntear_down() {\n" + j.tearDown + "\n}" + helperScript
	container := corev1.EphemeralContainerCommon{
		Image: c.HelperImage, ImagePullPolicy: corev1.PullIfNotPresent, SecurityContext: j.security,
		Command: []string{"sh", "-c", literal(script), id}, TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
		Env: []corev1.EnvVar{
			{Name: "ID", Value: id},
			{Name: "UNTIL", Value: fmt.Sprint(injection.Until.Unix())},
			// LIMIT ends the fault even on a node whose clock is behind.
			{Name: "LIMIT", Value: fmt.Sprint(j.note.Limit)},
			{Name: "ARMED", ValueFrom: &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{FieldPath: "metadata.annotations['" + helperPrefix + id + "']"}}},
		},
	}
	for _, name := range slices.Sorted(maps.Keys(j.variables)) {
		container.Env = append(container.Env, corev1.EnvVar{Name: name, Value: literal(j.variables[name])})
	}
	for _, argument := range j.arguments {
		container.Args = append(container.Args, literal(argument))
	}
	return corev1.EphemeralContainer{EphemeralContainerCommon: container}
}

func secondsLeft(injection Injection) int {
	return max(0, int(time.Until(injection.end()).Seconds())) + 1
}

// inRole copies a container for another part of the script.
func inRole(container corev1.EphemeralContainer, id, role string) corev1.EphemeralContainer {
	container.Name = id + "-" + role
	container.Env = slices.DeleteFunc(slices.Clone(container.Env), func(v corev1.EnvVar) bool { return v.Name == "ROLE" })
	container.Env = append(container.Env, corev1.EnvVar{Name: "ROLE", Value: role})
	return container
}

func ephemeral(pod *corev1.Pod, name string) (container corev1.EphemeralContainer, status corev1.ContainerStatus, found bool) {
	status, _ = lo.Find(pod.Status.EphemeralContainerStatuses, func(s corev1.ContainerStatus) bool { return s.Name == name })
	container, found = lo.Find(pod.Spec.EphemeralContainers, func(c corev1.EphemeralContainer) bool { return c.Name == name })
	return container, status, found
}

// hold starts a job in the target, or reports how far it has come. prepare may refuse the pod.
func (c Injector) hold(ctx context.Context, injection Injection, prepare func(*corev1.Pod) (job, error)) error {
	id := injection.id()
	return c.withLivePod(ctx, injection.Target, func(pod *corev1.Pod) error {
		if _, holding, started := ephemeral(pod, id+"-hold"); started {
			_, checking, _ := ephemeral(pod, id+"-check")
			if err := helperOutcome(holding); err == nil {
				return worker.Terminalf("the fault ended before it could be confirmed; give it a longer duration")
			} else if !worker.IsWaiting(err) || checking.State.Terminated != nil && checking.State.Terminated.ExitCode != 0 && time.Since(checking.State.Terminated.FinishedAt.Time) < 5*time.Second {
				return err // when both fail, it is the holder that knows why
			}
			return helperOutcome(checking)
		}
		j, err := prepare(pod)
		if err = errors.Join(err, c.canHold(pod)); err != nil {
			return err
		}
		j.note.Version, j.note.Owner, j.note.Slot = tagVersion, injection.Owner, injection.Slot
		j.note.Until, j.note.Limit = injection.Until.UTC(), secondsLeft(injection)
		if err := c.allow(ctx, pod, injection); err != nil {
			return err
		}
		note := lo.Must(json.Marshal(j.note))
		patch := newPatch(pod)
		patch.Metadata.Annotations[helperPrefix+id] = new(string(note))
		if pod, err = c.send(ctx, pod, patch); err != nil {
			return refusedOr(err)
		}
		holder := c.holder(j, injection)
		return c.addContainers(ctx, pod, inRole(holder, id, "hold"), inRole(holder, id, "check"))
	})
}

func (c Injector) canHold(pod *corev1.Pod) error {
	if c.HelperImage == "" {
		return ErrNoHelperImage
	}
	if pod.Status.Phase != corev1.PodRunning || pod.DeletionTimestamp != nil {
		return worker.Terminalf("pod %s is not running", pod.Name)
	}
	return nil
}

func (c Injector) addContainers(ctx context.Context, pod *corev1.Pod, containers ...corev1.EphemeralContainer) error {
	patch := newPatch(pod)
	patch.Spec.EphemeralContainers = containers
	if _, err := c.send(ctx, pod, patch, "ephemeralcontainers"); err != nil {
		return refusedOr(err)
	}
	return worker.Waiting("waiting for the helper container")
}

// refusedOr makes a refusal by RBAC or admission, Pod Security's among them, permanent.
func refusedOr(err error) error {
	if apierrors.IsForbidden(err) || apierrors.IsInvalid(err) {
		return worker.Terminal(err)
	}
	return err
}

// helperOutcome is nil for a container that has ended well.
func helperOutcome(status corev1.ContainerStatus) error {
	switch ended, waiting := status.State.Terminated, status.State.Waiting; {
	case ended != nil && ended.ExitCode == 0:
		return nil
	case ended != nil:
		return worker.Terminalf("the helper failed with exit code %d: %.400s", ended.ExitCode, state.Sanitize(strings.TrimSpace(ended.Message)))
	case waiting != nil && (strings.Contains(waiting.Reason, "Image") || strings.Contains(waiting.Reason, "Error")):
		return worker.Terminalf("the helper cannot start: %s: %.300s; check --chaos-image", waiting.Reason, waiting.Message)
	}
	return worker.Waiting("waiting for the helper container")
}

// end is when a held fault ends by itself, at the latest.
func (note Helper) end(holding corev1.ContainerStatus) time.Time {
	var started time.Time
	if running := holding.State.Running; running != nil {
		started = running.StartedAt.Time
	} else if ended := holding.State.Terminated; ended != nil {
		started = ended.StartedAt.Time
	}
	if started.IsZero() || note.Limit == 0 {
		return note.Until
	}
	return started.Add(time.Duration(note.Limit) * time.Second)
}

// stopHelper ends a held fault and removes its note. ran is false if it never came into place.
func (c Injector) stopHelper(ctx context.Context, pod *corev1.Pod, note Helper) (ran bool, err error) {
	holder, holding, exists := ephemeral(pod, note.id+"-hold")
	_, checking, _ := ephemeral(pod, note.id+"-check")
	ran = helperOutcome(checking) == nil
	// Only a holder that was killed can have left its fault behind; one that failed cleaned up.
	ended := holding.State.Terminated
	clean := !exists || pod.Status.Phase != corev1.PodRunning || ended != nil && (ended.ExitCode == 0 || !ran) ||
		ended == nil && holding.State.Running == nil && worker.IsTerminal(helperOutcome(holding))
	end := note.end(holding)
	if expired := note.InKernel && time.Since(end) > 2*time.Second; !clean && !expired {
		_, stopping, asked := ephemeral(pod, note.id+"-stop")
		err = helperOutcome(stopping)
		if !asked {
			err = c.addContainers(ctx, pod, inRole(holder, note.id, "stop"))
		}
		if worker.IsWaiting(err) {
			err = worker.Waiting("waiting for the kubelet to start the container that ends the fault on pod %s, which it does not while it stops another", pod.Name)
		}
		if err != nil {
			return ran, fmt.Errorf("%w; the fault ends by itself at %s", err, end.UTC().Format(time.RFC3339))
		}
	}
	patch := newPatch(pod)
	patch.Metadata.Annotations[helperPrefix+note.id] = nil
	_, err = c.send(ctx, pod, patch)
	return ran, err
}

// Stress runs stress-ng beside the target container. It needs no privilege.
type Stress struct {
	Injector
	Arguments []string
}

// Apply implements Fault.
func (s Stress) Apply(ctx context.Context, injection Injection) error {
	return s.hold(ctx, injection, func(*corev1.Pod) (job, error) {
		return job{
			// The last timeout wins over one among the user's options.
			setUp:     `cd /tmp && { stress-ng "$@" --timeout "$((LIMIT + 5))" & worker=$!; } && sleep 0.7 && alive`,
			tearDown:  `[ -z "$worker" ] || { kill -INT "$worker" 2>/dev/null; kill "$worker" 2>/dev/null; }; true`,
			arguments: s.Arguments,
			security: &corev1.SecurityContext{
				RunAsUser: new(int64(65534)), RunAsNonRoot: new(true), AllowPrivilegeEscalation: new(false),
				Capabilities:   &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
				SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
			},
		}, nil
	})
}

// ContainerName names the ephemeral container that holds an injection.
func ContainerName(injection Injection) string { return injection.id() + "-hold" }
