package node

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
)

// serverConfig is the one configuration file that a pod's server runs with.
type serverConfig struct {
	text      string
	dir, port string

	files   fileSystem
	tlsPort string
}

var pathSettings = []string{
	"aclfile", "cluster-config-file", "logfile", "pidfile", "unixsocket", "tls-ca-cert-dir", "tls-ca-cert-file",
	"tls-cert-file", "tls-key-file", "tls-client-cert-file", "tls-client-key-file", "tls-dh-params-file",
}

// redisConfig merges a container's configuration file and arguments, with its
// paths mapped to disk and the server held to the pod's address.
func redisConfig(args []string, ip string, files fileSystem) (serverConfig, error) {
	c := serverConfig{files: files, dir: files.hostPath("."), port: "6379"}
	// The official images turn protected mode off. The delay only slows tests.
	c.text = "protected-mode no\nrepl-diskless-sync-delay 0\n"
	for _, line := range argumentLines(args) {
		if err := c.add(line, 0); err != nil {
			return c, err
		}
	}
	c.text += fmt.Sprintf("bind %s\nbind-source-addr %s\ndaemonize no\n", ip, ip)
	if c.port == "0" {
		c.port = c.tlsPort
	}
	return c, nil
}

// argumentLines turns a server's arguments into lines of configuration.
func argumentLines(args []string) []string {
	var lines []string
	for _, arg := range args {
		last := len(lines) - 1
		// The word after a setting's name is its value, even when it starts with dashes.
		needsValue := last >= 0 && !strings.Contains(lines[last], " ") && lines[last] != "save"
		switch {
		case strings.HasPrefix(arg, "--") && !needsValue:
			lines = append(lines, arg[2:])
		case last < 0:
			lines = append(lines, "include "+quote(arg))
		default:
			lines[last] += " " + quote(arg)
		}
	}
	return lines
}

func (c *serverConfig) add(line string, depth int) error {
	line = strings.TrimSpace(line)
	if line == "" {
		return nil
	}
	word := strings.Fields(line)[0]
	name, value := strings.ToLower(word), strings.Trim(strings.TrimSpace(line[len(word):]), `"'`)
	switch {
	case name == "include":
		return c.include(value, depth+1)
	case name == "dir":
		c.dir = c.files.hostPath(value)
		line = "dir " + quote(c.dir)
	case name == "port":
		c.port = value
	case name == "tls-port":
		c.tlsPort = value
	case name == "save" && value == "":
		line = `save ""`
	case name == "logfile" && strings.HasPrefix(value, "/dev/"):
		line = `logfile ""`
	case slices.Contains(pathSettings, name) && strings.Contains(value, "/"):
		line = name + " " + quote(c.files.hostPath(value))
	}
	c.text += line + "\n"
	return nil
}

func (c *serverConfig) include(path string, depth int) error {
	if depth > 8 {
		return errors.New("the configuration's includes form a cycle")
	}
	text, err := os.ReadFile(c.files.hostPath(path))
	if err != nil {
		return fmt.Errorf("read the configuration file %s: %w", path, errors.Unwrap(err))
	}
	for line := range strings.Lines(string(text)) {
		if err := c.add(line, depth); err != nil {
			return err
		}
	}
	return nil
}

var escaper = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`, "\r", `\r`)

func quote(value string) string { return `"` + escaper.Replace(value) + `"` }
