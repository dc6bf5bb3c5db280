package pods

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
)

// container reads a container's variables and files from the Secrets and
// ConfigMaps that its spec names. It fetches only what is asked for, and keeps
// the first failure in err.
type container struct {
	client corev1client.CoreV1Interface
	pod    *corev1.Pod
	spec   *corev1.Container
	read   map[string]map[string]string
	err    error
}

func (c *container) fetch(kind, name string, get func() (map[string]string, error)) map[string]string {
	data, known := c.read[kind+name]
	if !known {
		var err error
		if data, err = get(); err != nil && !apierrors.IsNotFound(err) && c.err == nil {
			c.err = fmt.Errorf("cannot read %s %s, which the pod's Redis settings come from: %w", kind, name, err)
		}
		c.read[kind+name] = data
	}
	return data
}

func (c *container) secret(ctx context.Context, name string) map[string]string {
	return c.fetch("Secret", name, func() (map[string]string, error) {
		secret, err := c.client.Secrets(c.pod.Namespace).Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return nil, err
		}
		return lo.MapValues(secret.Data, func(value []byte, _ string) string { return string(value) }), nil
	})
}

func (c *container) configMap(ctx context.Context, name string) map[string]string {
	return c.fetch("ConfigMap", name, func() (map[string]string, error) {
		configMap, err := c.client.ConfigMaps(c.pod.Namespace).Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return nil, err
		}
		return configMap.Data, nil
	})
}

// env returns the first of the variables that is set.
func (c *container) env(ctx context.Context, names ...string) string {
	for _, name := range names {
		if value := c.variable(ctx, name); value != "" {
			return value
		}
	}
	return ""
}

func (c *container) variable(ctx context.Context, name string) string {
	for _, v := range slices.Backward(c.spec.Env) {
		switch from := v.ValueFrom; {
		case v.Name != name:
		case from != nil && from.SecretKeyRef != nil:
			return c.secret(ctx, from.SecretKeyRef.Name)[from.SecretKeyRef.Key]
		case from != nil && from.ConfigMapKeyRef != nil:
			return c.configMap(ctx, from.ConfigMapKeyRef.Name)[from.ConfigMapKeyRef.Key]
		default:
			return v.Value
		}
	}
	for _, from := range slices.Backward(c.spec.EnvFrom) {
		var data map[string]string
		key, prefixed := strings.CutPrefix(name, from.Prefix)
		if prefixed && from.SecretRef != nil {
			data = c.secret(ctx, from.SecretRef.Name)
		} else if prefixed && from.ConfigMapRef != nil {
			data = c.configMap(ctx, from.ConfigMapRef.Name)
		}
		if value, set := data[key]; set {
			return value
		}
	}
	return ""
}

// file returns the content of a mounted file, or "" if no Secret or ConfigMap holds it.
func (c *container) file(ctx context.Context, name string) string {
	for _, mount := range c.spec.VolumeMounts {
		inside, under := strings.CutPrefix(path.Clean(name)+"/", path.Clean(mount.MountPath)+"/")
		i := slices.IndexFunc(c.pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == mount.Name })
		if !under || i < 0 {
			continue
		}
		if content := c.volumeFile(ctx, c.pod.Spec.Volumes[i], path.Join(mount.SubPath, inside)); content != "" {
			return content
		}
	}
	return ""
}

func (c *container) volumeFile(ctx context.Context, volume corev1.Volume, name string) string {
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
		return pick(c.secret(ctx, volume.Secret.SecretName), volume.Secret.Items)
	case volume.ConfigMap != nil:
		return pick(c.configMap(ctx, volume.ConfigMap.Name), volume.ConfigMap.Items)
	case volume.Projected != nil:
		for _, source := range volume.Projected.Sources {
			content := ""
			if source.Secret != nil {
				content = pick(c.secret(ctx, source.Secret.Name), source.Secret.Items)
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

// words returns the command line, with any shell script in it split up.
func (c *container) words() []string {
	var words []string
	for _, arg := range slices.Concat(c.spec.Command, c.spec.Args) {
		if !strings.Contains(arg, "-server ") && !strings.HasPrefix(arg, "--") {
			words = append(words, arg)
			continue
		}
		for _, word := range shellWord.FindAllString(arg, -1) {
			words = append(words, wholeQuoted.ReplaceAllString(word, "$1$2"))
		}
	}
	return words
}

// settings returns the server's configuration, from its files and then its flags.
func (c *container) settings(ctx context.Context) settings {
	found := settings{}
	words := c.words()
	for i, word := range words {
		name, isFlag := strings.CutPrefix(word, "--")
		if name, value, joined := strings.Cut(name, "="); isFlag && joined { // as Dragonfly takes them
			found[name] = value
		} else if isFlag && name != "include" && i+1 < len(words) {
			found[name] = words[i+1]
			// Only the settings that lead in are looked up, so that no other Secret is read.
			if match := reference.FindStringSubmatch(words[i+1]); match != nil && isConnectionSetting(name) {
				found[name] = c.env(ctx, match[1]+match[2]+match[3])
			}
		} else if strings.HasSuffix(word, ".conf") && (i == 0 || words[i-1] != "--cluster-config-file") {
			found.readFile(word, func(name string) string { return c.file(ctx, name) }, 0)
			if c.file(ctx, word) == "" {
				maps.Copy(found, c.generated(ctx, word))
			}
		}
	}
	return found
}

func isConnectionSetting(setting string) bool {
	return setting == "requirepass" || setting == "port" || strings.HasPrefix(setting, "tls-") || strings.HasPrefix(setting, "master")
}

// settings are a server's configuration directives. The last of each name wins.
type settings map[string]string

const maxIncludeDepth = 4

func (s settings) readFile(name string, read func(string) string, depth int) {
	for line := range strings.Lines(read(name)) {
		fields := strings.Fields(line)
		if len(fields) < 2 || strings.HasPrefix(fields[0], "#") {
			continue
		}
		value := unquote(strings.TrimSpace(strings.TrimSpace(line)[len(fields[0]):]))
		if directive := strings.ToLower(fields[0]); directive != "include" {
			s[directive] = value
		} else if depth < maxIncludeDepth {
			s.readFile(value, read, depth+1)
		}
	}
}

func unquote(value string) string {
	if len(value) >= 2 && value[0] == '\'' && value[len(value)-1] == '\'' {
		return strings.ReplaceAll(value[1:len(value)-1], `\'`, `'`)
	}
	if plain, err := strconv.Unquote(value); err == nil && value[0] == '"' {
		return plain
	}
	return value
}

var (
	echoedSetting = regexp.MustCompile(`(?m)^\s*echo "((?:port|tls-[a-z-]+) [^"$]+)"`)
	defaultsKey   = regexp.MustCompile(`get_user_password "default" "([^"]+)"`)
)

// generated works out the way in from what an init container writes a configuration file from.
func (c *container) generated(ctx context.Context, file string) settings {
	found := settings{}
	// The redis-ha chart copies a mounted file, and puts AUTH in place of its password.
	for _, mount := range c.spec.VolumeMounts {
		if mount.MountPath == "/readonly-config" {
			found.readFile(path.Join(mount.MountPath, path.Base(file)), func(name string) string { return c.file(ctx, name) }, 0)
			delete(found, "masterauth")
			found["requirepass"] = c.env(ctx, "AUTH")
		}
	}
	// The valkey-helm chart has a script that echoes each line, and reads passwords from mounted Secrets.
	for i, spec := range c.pod.Spec.InitContainers {
		if !slices.Equal(spec.Command, []string{"/scripts/init.sh"}) {
			continue
		}
		writer := &container{client: c.client, pod: c.pod, spec: &c.pod.Spec.InitContainers[i], read: c.read}
		script := writer.file(ctx, spec.Command[0])
		for _, line := range echoedSetting.FindAllStringSubmatch(script, -1) {
			name, value, _ := strings.Cut(line[1], " ")
			found[name] = value
		}
		if key := defaultsKey.FindStringSubmatch(script); key != nil {
			password := cmp.Or(writer.file(ctx, "/valkey-users-secret/"+key[1]), writer.file(ctx, "/valkey-auth-secret/default-password"))
			found["requirepass"] = strings.TrimRight(password, "\n")
		}
		c.err = cmp.Or(c.err, writer.err)
	}
	return found
}
