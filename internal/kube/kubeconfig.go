package kube

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/ballast-ops/ballast/internal/yamlfile"
)

// repeatsValue matches the errors of client-go's YAML reader that quote a value.
var repeatsValue = regexp.MustCompile(`(?s)(yaml: (cannot decode|invalid map key|unmarshal errors)|unsupported map key).*`)

// ReadKubeconfig loads the kubeconfig in bounded memory, and with errors that repeat no password.
func ReadKubeconfig(loader clientcmd.ClientConfig) (clientcmdapi.Config, error) {
	for _, path := range loader.ConfigAccess().GetLoadingPrecedence() {
		// A pipe can be read only once.
		if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
			continue
		}
		text, _ := os.ReadFile(path) // the loader reports a file that cannot be read
		if err := yamlfile.CheckAliases(text); err != nil {
			return clientcmdapi.Config{}, fmt.Errorf("%s: %w", path, err)
		}
	}
	config, err := loader.RawConfig()
	if err != nil && repeatsValue.MatchString(err.Error()) {
		err = errors.New(repeatsValue.ReplaceAllString(err.Error(), "a key or value is not text, so put those that begin with !, {, [ or ~ in quotes"))
	}
	return config, err
}

// checkAddresses words the errors for a bad server or proxy itself, since client-go's repeat the
// whole URL. loading is the error that came with config.
func checkAddresses(config *rest.Config, loading error) error {
	const escape = "with signs in a password written as %XX"
	switch {
	case loading != nil && strings.Contains(loading.Error(), "'proxy-url'"):
		return fmt.Errorf("its proxy-url is not an http, https or socks5 URL, %s", escape)
	case loading != nil:
		return loading
	}
	if _, _, err := rest.DefaultServerUrlFor(config); err != nil {
		return fmt.Errorf("its server %q is not a URL, %s", WithoutLogin(config.Host), escape)
	}
	return nil
}
