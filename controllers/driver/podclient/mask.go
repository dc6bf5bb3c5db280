package podclient

import (
	"cmp"
	"context"
	"regexp"
	"slices"
	"strings"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/ballast-ops/ballast/internal/state"
)

// shortestSecret keeps a value such as "1" from masking every digit.
const shortestSecret = 4

// Mask hides secrets in what a pod has printed. The zero value goes only by how secrets look.
type Mask struct{ values []string }

var (
	secretName = regexp.MustCompile(`(?i)pass|pwd|secret|token|auth|credential|key`)
	// namedSecret is a value after its name, as in a configuration file, JSON, SQL, a header or a flag.
	namedSecret = regexp.MustCompile(`(?i)(\b(?:[\w.-]*(?:password|passwd|pwd|secret|token|api[-_]?key)["']?\s*[:=]|requirepass|masterauth|auth-pass|bearer|basic|identified by)\s*|--[\w-]*pass(?:word)?[ =]|\bpassword\s+E?(?:['"]))("[^"]*"|'[^']*'|[^\s,;}]+)`)
)

// MaskOf also knows the pod's own secrets: the values of the Secrets that it uses, if readSecrets
// and as far as those may be read, and what its spec gives under a name that suggests one.
func MaskOf(ctx context.Context, client corev1client.CoreV1Interface, pod *corev1.Pod, readSecrets bool) *Mask {
	var secrets, values []string
	for _, spec := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		for _, v := range spec.Env {
			if ref := lo.FromPtr(v.ValueFrom).SecretKeyRef; ref != nil {
				secrets = append(secrets, ref.Name)
			} else if secretName.MatchString(v.Name) && !strings.HasPrefix(v.Value, "/") {
				values = append(values, v.Value)
			}
		}
		for _, from := range spec.EnvFrom {
			secrets = append(secrets, lo.FromPtr(from.SecretRef).Name)
		}
		words := Inspect(client, pod, &spec).Words("")
		for i, word := range words {
			if flag, value, _ := strings.Cut(word, "="); strings.HasPrefix(flag, "-") && secretName.MatchString(flag) && (value != "" || i+1 < len(words)) {
				values = append(values, cmp.Or(value, words[min(i+1, len(words)-1)]))
			}
		}
	}
	for _, volume := range pod.Spec.Volumes {
		secrets = append(secrets, lo.FromPtr(volume.Secret).SecretName)
		for _, source := range lo.FromPtr(volume.Projected).Sources {
			secrets = append(secrets, lo.FromPtr(source.Secret).Name)
		}
	}
	c := Inspect(client, pod, nil)
	for _, name := range lo.Compact(lo.Ternary(readSecrets, secrets, nil)) {
		for key, value := range c.Secret(ctx, name) {
			// A user's name is no secret, and is often a common word.
			if !strings.Contains(strings.ToLower(key), "user") || secretName.MatchString(key) {
				values = append(values, strings.Split(value, "\n")...)
			}
		}
	}
	values = lo.FilterMap(values, func(value string, _ int) (string, bool) {
		value = strings.TrimSpace(value)
		return value, len(value) >= shortestSecret
	})
	slices.SortFunc(values, func(a, b string) int { return len(b) - len(a) })
	return &Mask{values}
}

// Apply gives one line that is safe to print.
func (m *Mask) Apply(text string) string {
	for _, value := range m.values {
		text = strings.ReplaceAll(text, value, "***")
	}
	return state.Sanitize(namedSecret.ReplaceAllString(strings.TrimRight(text, "\r\n"), "${1}***"))
}
