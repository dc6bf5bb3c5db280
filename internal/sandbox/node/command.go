package node

import (
	"cmp"
	"errors"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

func splitImage(image string) (name, tag string) {
	image, _, _ = strings.Cut(image, "@")
	name, tag, _ = strings.Cut(path.Base(image), ":")
	return name, tag
}

func isPauseImage(image string) bool {
	name, _ := splitImage(image)
	return strings.Contains(name, "pause")
}

var redisImage = regexp.MustCompile(`^(redis|valkey)(-cluster|-server|-stack|-stack-server)?$`)

func isRedisImage(image string) bool {
	name, _ := splitImage(image)
	return redisImage.MatchString(name)
}

var majorVersion = regexp.MustCompile(`\d+`)

// serverFor picks the program for an image: for valkey:9.1, the first set of
// BALLAST_SANDBOX_VALKEY_9, BALLAST_SANDBOX_VALKEY and the usual server.
func serverFor(image, usual string) string {
	name, tag := splitImage(image)
	if strings.HasPrefix(name, "valkey") {
		return cmp.Or(os.Getenv("BALLAST_SANDBOX_VALKEY_"+majorVersion.FindString(tag)), os.Getenv("BALLAST_SANDBOX_VALKEY"), usual)
	}
	return cmp.Or(os.Getenv("BALLAST_SANDBOX_REDIS_"+majorVersion.FindString(tag)), usual)
}

// serverArgs returns what the official image would pass to the server.
// isServer is false when the container runs something else, such as sleep.
func serverArgs(spec *corev1.Container, env map[string]string) (args []string, isServer bool, err error) {
	words := slices.Concat(spec.Command, spec.Args)
	for i, word := range words {
		words[i] = expand(word, env)
	}
	if len(words) > 0 && path.Base(words[0]) == "docker-entrypoint.sh" {
		words = words[1:]
	}
	if len(words) == 0 || strings.HasPrefix(words[0], "-") || strings.HasSuffix(words[0], ".conf") {
		return words, true, nil
	}
	if len(words) >= 3 && slices.Contains([]string{"sh", "bash"}, path.Base(words[0])) && strings.HasSuffix(words[1], "c") {
		if !strings.Contains(words[2], "redis-server") && !strings.Contains(words[2], "valkey-server") {
			return nil, false, nil
		}
		words = shellWords(strings.TrimPrefix(strings.TrimSpace(words[2]), "exec "), env)
		if len(words) == 0 || !isServerProgram(words[0]) {
			return nil, false, errors.New("the sandbox runs no shell: a script must be one plain redis-server command")
		}
	}
	return words[1:], isServerProgram(words[0]), nil
}

func isServerProgram(word string) bool {
	return path.Base(word) == "redis-server" || path.Base(word) == "valkey-server"
}

var (
	shellPart = regexp.MustCompile(`"[^"]*"|'[^']*'|[^\s"']+`)
	shellWord = regexp.MustCompile(`(?:` + shellPart.String() + `)+`)
)

// shellWords splits one simple command, with quotes and $NAME. It returns nil
// for anything that needs a real shell.
func shellWords(script string, env map[string]string) []string {
	script = strings.ReplaceAll(script, "\\\n", " ")
	if strings.ContainsAny(script, ";&|<>`(\\\n") {
		return nil
	}
	words := shellWord.FindAllString(script, -1)
	for i, word := range words {
		words[i] = shellPart.ReplaceAllStringFunc(word, func(part string) string {
			if part[0] == '\'' {
				return strings.Trim(part, "'")
			}
			return os.Expand(strings.Trim(part, `"`), func(name string) string { return env[name] })
		})
	}
	return words
}
