// Package podclient is what the drivers share to reach a server in a pod: its settings and Secrets,
// TLS, and connections whose failures tell a server that is down from one that could not be asked.
package podclient

import (
	"context"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
)

// Container reads a container's variables and files from the Secrets and ConfigMaps that its spec
// names. It fetches only what is asked for.
type Container struct {
	Pod  *corev1.Pod
	Spec *corev1.Container
	*sources
}

type sources struct {
	client corev1client.CoreV1Interface
	read   map[string]map[string]string
	err    error
}

// Inspect needs a whole pod, not one from the cache.
func Inspect(client corev1client.CoreV1Interface, pod *corev1.Pod, spec *corev1.Container) *Container {
	return &Container{Pod: pod, Spec: spec, sources: &sources{client: client, read: map[string]map[string]string{}}}
}

// Sibling is another container of the same pod.
func (c *Container) Sibling(spec *corev1.Container) *Container {
	return &Container{Pod: c.Pod, Spec: spec, sources: c.sources}
}

// Err is the first failure to read a Secret or a ConfigMap. One that does not exist is no failure.
func (c *Container) Err() error { return c.err }

// Try runs reads that can be done without, and returns their failure instead of keeping it.
func (c *Container) Try(read func()) error {
	before, known := c.err, maps.Clone(c.read)
	c.err = nil
	read()
	failure := c.err
	if c.err = before; failure != nil {
		c.read = known
	}
	return failure
}

func (c *Container) fetch(kind, name string, get func() (map[string]string, error)) map[string]string {
	data, known := c.read[kind+name]
	if !known {
		var err error
		if data, err = get(); err != nil && !apierrors.IsNotFound(err) && c.err == nil {
			c.err = fmt.Errorf("cannot read %s %s, which the pod's settings come from: %w", kind, name, err)
		}
		c.read[kind+name] = data
	}
	return data
}

// Secret is nil for one that does not exist.
func (c *Container) Secret(ctx context.Context, name string) map[string]string {
	return c.fetch("Secret", name, func() (map[string]string, error) {
		secret, err := c.client.Secrets(c.Pod.Namespace).Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return nil, err
		}
		return lo.MapValues(secret.Data, func(value []byte, _ string) string { return string(value) }), nil
	})
}

func (c *Container) configMap(ctx context.Context, name string) map[string]string {
	return c.fetch("ConfigMap", name, func() (map[string]string, error) {
		configMap, err := c.client.ConfigMaps(c.Pod.Namespace).Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return nil, err
		}
		return configMap.Data, nil
	})
}

// Login reads the Secret that an annotation of the pod names. It is nil if there is no such annotation.
func (c *Container) Login(ctx context.Context, annotation string) map[string]string {
	name := c.Pod.Annotations[annotation]
	if name == "" {
		return nil
	}
	login := c.Secret(ctx, name)
	if login == nil && c.err == nil {
		c.err = fmt.Errorf("the Secret %s, which %s names, does not exist", name, annotation)
	}
	return login
}

// Env returns the first of the variables that is set.
func (c *Container) Env(ctx context.Context, names ...string) string {
	for _, name := range names {
		if value := c.variable(ctx, name); value != "" {
			return value
		}
	}
	return ""
}

// EnvFile returns the content of the file that a variable names, less its line break.
func (c *Container) EnvFile(ctx context.Context, names ...string) string {
	if file := c.Env(ctx, names...); file != "" {
		return strings.TrimRight(c.File(ctx, file), "\r\n")
	}
	return ""
}

func (c *Container) variable(ctx context.Context, name string) string {
	for _, v := range slices.Backward(c.Spec.Env) {
		switch from := v.ValueFrom; {
		case v.Name != name:
		case from != nil && from.SecretKeyRef != nil:
			return c.Secret(ctx, from.SecretKeyRef.Name)[from.SecretKeyRef.Key]
		case from != nil && from.ConfigMapKeyRef != nil:
			return c.configMap(ctx, from.ConfigMapKeyRef.Name)[from.ConfigMapKeyRef.Key]
		default:
			return v.Value
		}
	}
	for _, from := range slices.Backward(c.Spec.EnvFrom) {
		var data map[string]string
		key, prefixed := strings.CutPrefix(name, from.Prefix)
		if prefixed && from.SecretRef != nil {
			data = c.Secret(ctx, from.SecretRef.Name)
		} else if prefixed && from.ConfigMapRef != nil {
			data = c.configMap(ctx, from.ConfigMapRef.Name)
		}
		if value, set := data[key]; set {
			return value
		}
	}
	return ""
}

// File returns the content of a mounted file, or "" if no Secret or ConfigMap holds it.
func (c *Container) File(ctx context.Context, name string) string {
	for _, mount := range c.Spec.VolumeMounts {
		inside, under := strings.CutPrefix(path.Clean(name)+"/", path.Clean(mount.MountPath)+"/")
		i := slices.IndexFunc(c.Pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == mount.Name })
		if !under || i < 0 {
			continue
		}
		if content := c.volumeFile(ctx, c.Pod.Spec.Volumes[i], path.Join(mount.SubPath, inside)); content != "" {
			return content
		}
	}
	return ""
}

func (c *Container) volumeFile(ctx context.Context, volume corev1.Volume, name string) string {
	pick := func(data map[string]string, items []corev1.KeyToPath) string {
		if len(items) == 0 {
			return data[name]
		}
		if i := slices.IndexFunc(items, func(item corev1.KeyToPath) bool { return item.Path == name }); i >= 0 {
			return data[items[i].Key]
		}
		return ""
	}
	switch {
	case volume.Secret != nil:
		return pick(c.Secret(ctx, volume.Secret.SecretName), volume.Secret.Items)
	case volume.ConfigMap != nil:
		return pick(c.configMap(ctx, volume.ConfigMap.Name), volume.ConfigMap.Items)
	case volume.Projected != nil:
		for _, source := range volume.Projected.Sources {
			content := ""
			if source.Secret != nil {
				content = pick(c.Secret(ctx, source.Secret.Name), source.Secret.Items)
			} else if source.ConfigMap != nil {
				content = pick(c.configMap(ctx, source.ConfigMap.Name), source.ConfigMap.Items)
			}
			if content != "" {
				return content
			}
		}
	}
	return ""
}

var (
	shellWord   = regexp.MustCompile(`(?:"[^"]*"|'[^']*'|[^\s"';\\]+)+`)
	wholeQuoted = regexp.MustCompile(`^(?:"([^"]*)"|'([^']*)')$`)
	reference   = regexp.MustCompile(`^\$(?:\((\w+)\)|\{(\w+)\}|(\w+))$`)
)

// Words returns the command line. A shell script that runs program is split up.
func (c *Container) Words(program string) []string {
	var words []string
	for _, arg := range slices.Concat(c.Spec.Command, c.Spec.Args) {
		if !strings.Contains(arg, program+" ") && !strings.HasPrefix(arg, "--") {
			words = append(words, arg)
			continue
		}
		for _, word := range shellWord.FindAllString(arg, -1) {
			words = append(words, wholeQuoted.ReplaceAllString(word, "$1$2"))
		}
	}
	return words
}

// Expand gives the value of a word that only names a variable, and any other word as it is.
func (c *Container) Expand(ctx context.Context, word string) string {
	if match := reference.FindStringSubmatch(word); match != nil {
		return c.Env(ctx, match[1]+match[2]+match[3])
	}
	return word
}

var shellSeparator = regexp.MustCompile(`[\n;&|]+|\b(?:do|then|else|while|until|if|exec)\s`)

// OnlyRuns reports whether the container runs nothing but some clients, and commands that wait or print.
func (c *Container) OnlyRuns(clients ...string) bool {
	harmless := append([]string{"sleep", "tail", "cat", "echo", "date", "true", "trap", "wait", "set", "done", "fi", ":"}, clients...)
	words := slices.Concat(c.Spec.Command, c.Spec.Args)
	script := slices.IndexFunc(words, func(word string) bool { return word == "-c" || word == "-ec" || word == "-ce" }) + 1
	if script == 0 || script == len(words) || !strings.HasSuffix(words[0], "sh") {
		return len(words) > 0 && slices.Contains(harmless, path.Base(words[0]))
	}
	return !slices.ContainsFunc(shellSeparator.Split(words[len(words)-1], -1), func(command string) bool {
		fields := strings.Fields(command)
		return len(fields) > 0 && !slices.Contains(harmless, path.Base(fields[0]))
	})
}

// ImageName is an image without its registry, tag and digest.
func ImageName(image string) string {
	image, _, _ = strings.Cut(image, "@")
	name, _, _ := strings.Cut(path.Base(image), ":")
	return name
}

// Declares reports whether a container lists a port.
func Declares(container *corev1.Container, port int32) bool {
	return slices.ContainsFunc(container.Ports, func(p corev1.ContainerPort) bool { return p.ContainerPort == port })
}

// Find returns the first container of a pod that matches, or nil.
func Find(pod *corev1.Pod, matches func(*corev1.Container) bool) *corev1.Container {
	for i := range pod.Spec.Containers {
		if matches(&pod.Spec.Containers[i]) {
			return &pod.Spec.Containers[i]
		}
	}
	return nil
}
