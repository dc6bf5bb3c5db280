package pods

import (
	"cmp"
	"context"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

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
