//go:build integration

package console

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/ballast-ops/ballast/test/harness"
	"github.com/ballast-ops/ballast/test/sandboxtest"
)

// withPlugin gives a user a credential plugin that runs script and then prints their token. The
// token expires at once, so that the plugin keeps being run, until the script sets expiry.
func withPlugin(t *testing.T, user *harness.User, script string) {
	config := harness.OK(clientcmd.LoadFromFile(user.Kubeconfig))(t)
	login := config.AuthInfos[config.Contexts[config.CurrentContext].AuthInfo]
	plugin := user.Write("plugin", "#!/bin/sh\ncd\nexpiry=2000\n"+script+`
printf '{"apiVersion":"client.authentication.k8s.io/v1","kind":"ExecCredential","status":{"token":"%s","expirationTimestamp":"%s-01-01T00:00:00Z"}}' "$TOKEN" $expiry`)
	login.Exec, login.Token = &clientcmdapi.ExecConfig{
		APIVersion: "client.authentication.k8s.io/v1", Command: "sh", Args: []string{plugin},
		Env: []clientcmdapi.ExecEnvVar{{Name: "TOKEN", Value: login.Token}}, InteractiveMode: clientcmdapi.IfAvailableExecInteractiveMode,
	}, ""
	user.Kubeconfig = user.Write("kubeconfig", string(harness.OK(clientcmd.Write(*config))(t)))
}

func remove(t *testing.T, user *harness.User, name string) {
	if err := os.Remove(filepath.Join(user.Home, name)); err != nil {
		t.Fatal(err)
	}
}

func TestAPluginPromptsBeforeTheScreenAndOnLoginAndNeverOverIt(t *testing.T) {
	t.Parallel()
	for name, prompt := range map[string]string{
		"on its input":    `case $KUBERNETES_EXEC_INFO in *'"interactive":true'*) printf 'Code: ' >&2; read -r code; esac`,
		"on the terminal": `{ printf 'Code: ' >/dev/tty && read -r code </dev/tty; } 2>/dev/null`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			user := withDatabase(t)
			withPlugin(t, user, "if [ ! -e session ]; then\n"+prompt+"\n"+`[ "$code" = 123456 ] || { echo "no valid code" >&2; exit 3; }; : >session; fi`)
			screen := user.Open(80, 24)
			screen.See("Code:")
			screen.Type("123456\r")
			screen.See(`> db +4/4`, "● live")

			remove(t, user, "session")
			screen.See(`offline`, `(?s)sh:\s+exit\s+status\s+3\s+\(no\s+valid\s+code\)`, `> db +4/4`)
			if prompts := strings.Count(screen.Output(), "Code:"); prompts != 1 {
				t.Fatalf("it prompted %d times", prompts)
			}
			screen.Type("2")
			screen.See(`> db-0`, `:login`)
			screen.Type(":login\r")
			screen.See(`Logging in to ballast-demo.*\s+Code:`)
			screen.Type("\x03")
			screen.See(`> db-0`, `Cannot log in`)
			screen.Type(":login\r")
			screen.See(`(?s)Logging in.*Logging in.*Code:`)
			screen.Type("123456\r")
			screen.See(`> db-0`, "● live")
			screen.Type("j")
			screen.See(`> db-1`)
		})
	}
}

func TestAPluginIsNotAskedAgainForAnotherNamespace(t *testing.T) {
	t.Parallel()
	user := harness.InSandbox(t)
	withPlugin(t, user, "expiry=2999; echo run >>runs")
	screen := user.Open(80, 24)
	screen.See("● live")
	screen.Type(":ns default\r")
	screen.See("/ default", "● live")
	if runs := string(harness.OK(os.ReadFile(filepath.Join(user.Home, "runs")))(t)); runs != "run\n" {
		t.Errorf("its runs: %q", runs)
	}
}

func TestAPluginThatHangsIsEndedAndTriedAgain(t *testing.T) {
	t.Parallel()
	user, temp := withDatabase(t), harness.OK(os.MkdirTemp("", "hang"))(t)
	user.Env = []string{"TMPDIR=" + temp}
	withPlugin(t, user, "[ ! -e stuck ] || { sleep 600; exit 1; }")
	screen := user.Open(80, 24)
	screen.See(`> db +4/4`, "● live")
	hang := func() {
		user.Write("stuck", "")
		screen.See(`offline`, "credential plugin has not finished", `> db +4/4`)
	}
	hang()
	remove(t, user, "stuck")
	screen.See("● live")

	hang()
	if !strings.Contains(user.Running(), "sleep 600") {
		t.Fatalf("the plugin does not hang: %s", user.Running())
	}
	screen.Type("q")
	harness.Becomes(t, "", user.Running)
	if err := os.Remove(temp); err != nil {
		t.Errorf("its socket is left: %v", err)
	}
}

func TestAPluginThatHangsAtTheStartDoesNotKeepTheConsoleShut(t *testing.T) {
	t.Parallel()
	user := harness.InSandbox(t)
	withPlugin(t, user, "expiry=2999; [ -e ran ] || { : >ran; sleep 600; exit 1; }")
	screen := user.Open(80, 24)
	screen.See("Waiting for the credential plugin sh")
	if screen.See("● live"); strings.Contains(user.Running(), "sleep 600") {
		t.Errorf("part of the plugin is left: %s", user.Running())
	}
}

func TestAPluginThatFailsIsNamedWithItsReason(t *testing.T) {
	t.Parallel()
	user := harness.InSandbox(t)
	withPlugin(t, user, `echo "the SSO session has expired" >&2; exit 1`)
	user.Expect(2, "sh: exit status 1 (the SSO session has expired)", "resize", "sts/db", "--size", "2Gi", "--yes")
	user.Env = []string{"PATH=" + user.Home}
	user.Expect(2, "sh is not installed", "resize", "sts/db", "--size", "2Gi", "--yes")
}

// Deleting an account makes the API server answer its token as it does an expired one.
func TestARejectedTokenIsReplacedByTheNextOneInTheKubeconfig(t *testing.T) {
	t.Parallel()
	user := withDatabase(t)
	reader := []rbacv1.PolicyRule{{APIGroups: []string{"*"}, Resources: []string{"*"}, Verbs: []string{"get", "list", "watch"}}}
	logIn := func() {
		user.Kubeconfig = user.Write("kubeconfig", string(harness.OK(os.ReadFile(sandboxtest.ServiceAccountKubeconfig(t, user.Namespace, reader)))(t)))
	}
	logIn()
	screen := user.Open(80, 24)
	screen.See(`> db +4/4`, "● live")
	accounts := sandboxtest.Client(t).CoreV1().ServiceAccounts(user.Namespace)
	for _, account := range harness.OK(accounts.List(t.Context(), metav1.ListOptions{}))(t).Items {
		if err := accounts.Delete(t.Context(), account.Name, metav1.DeleteOptions{}); err != nil {
			t.Fatal(err)
		}
	}
	screen.See(`rejects the credentials;\s+log\s+in\s+again`)
	logIn()
	screen.See(`> db +4/4`, "● live")
	screen.Type("y")
	screen.See("kind: StatefulSet")
}
