package pods

import (
	"cmp"
	"context"
	"maps"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/ballast-ops/ballast/controllers/driver/podclient"
)

// settings returns the server's configuration, from its files and then its flags.
func (c container) settings(ctx context.Context) settings {
	found := settings{}
	words := c.words()
	for i, word := range words {
		name, isFlag := strings.CutPrefix(word, "--")
		if name, value, joined := strings.Cut(name, "="); isFlag && joined { // as Dragonfly takes them
			found[name] = value
		} else if isFlag && name != "include" && i+1 < len(words) {
			found[name] = words[i+1]
			// Only the settings that lead in are looked up, so that no other Secret is read.
			if isConnectionSetting(name) {
				found[name] = c.Expand(ctx, words[i+1])
			}
		} else if strings.HasSuffix(word, ".conf") && (i == 0 || words[i-1] != "--cluster-config-file") {
			found.readFile(word, func(name string) string { return c.File(ctx, name) }, 0)
			if c.File(ctx, word) == "" {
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
func (c container) generated(ctx context.Context, file string) settings {
	found := settings{}
	// The redis-ha chart copies a mounted file, and puts AUTH in place of its password.
	for _, mount := range c.Spec.VolumeMounts {
		if mount.MountPath == "/readonly-config" {
			found.readFile(path.Join(mount.MountPath, path.Base(file)), func(name string) string { return c.File(ctx, name) }, 0)
			delete(found, "masterauth")
			found["requirepass"] = c.Env(ctx, "AUTH")
		}
	}
	// The valkey-helm chart has a script that echoes each line, and reads passwords from mounted Secrets.
	for i, spec := range c.Pod.Spec.InitContainers {
		if !slices.Equal(spec.Command, []string{"/scripts/init.sh"}) {
			continue
		}
		writer := c.Sibling(&c.Pod.Spec.InitContainers[i])
		script := writer.File(ctx, spec.Command[0])
		for _, line := range echoedSetting.FindAllStringSubmatch(script, -1) {
			name, value, _ := strings.Cut(line[1], " ")
			found[name] = value
		}
		if key := defaultsKey.FindStringSubmatch(script); key != nil {
			password := cmp.Or(writer.File(ctx, "/valkey-users-secret/"+key[1]), writer.File(ctx, "/valkey-auth-secret/default-password"))
			found["requirepass"] = strings.TrimRight(password, "\n")
		}
	}
	return found
}

// container reads a Redis container's settings.
type container struct{ *podclient.Container }

func (c container) words() []string { return c.Words("-server") }
