package sandboxtest

import (
	"cmp"
	"errors"
	"path/filepath"
	"strings"
	"testing"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/ballast-ops/ballast/internal/sandbox/kubeconfig"
)

// ServiceAccountKubeconfig returns the path of a kubeconfig for a new account
// of the shared sandbox that has just these rights, in this namespace alone.
func ServiceAccountKubeconfig(t testing.TB, namespace string, rules []rbacv1.PolicyRule) string {
	t.Helper()
	ctx, client, create := t.Context(), Client(t), metav1.CreateOptions{}
	accounts := client.CoreV1().ServiceAccounts(namespace)
	account, err := accounts.Create(ctx, &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{GenerateName: "limited-"}}, create)
	must(t, err)
	named := metav1.ObjectMeta{Name: account.Name}
	_, err = client.RbacV1().Roles(namespace).Create(ctx, &rbacv1.Role{ObjectMeta: named, Rules: rules}, create)
	must(t, err)
	_, err = client.RbacV1().RoleBindings(namespace).Create(ctx, &rbacv1.RoleBinding{
		ObjectMeta: named,
		RoleRef:    rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "Role", Name: account.Name},
		Subjects:   []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: namespace, Name: account.Name}},
	}, create)
	must(t, err)
	token, err := accounts.CreateToken(ctx, account.Name, &authenticationv1.TokenRequest{}, create)
	must(t, err)

	config := Shared(t).RESTConfig()
	config.BearerToken = token.Status.Token
	if len(rules) > 0 {
		awaitRight(t, config, namespace, rules[0])
	}
	path := filepath.Join(t.TempDir(), "kubeconfig")
	must(t, kubeconfig.Write(path, config, namespace, true))
	return path
}

// awaitRight waits for the API server's cache of roles to catch up.
func awaitRight(t testing.TB, config *rest.Config, namespace string, rule rbacv1.PolicyRule) {
	t.Helper()
	client, err := kubernetes.NewForConfig(config)
	must(t, err)
	resource, subresource, _ := strings.Cut(rule.Resources[0], "/")
	question := &authorizationv1.SelfSubjectAccessReview{Spec: authorizationv1.SelfSubjectAccessReviewSpec{
		ResourceAttributes: &authorizationv1.ResourceAttributes{
			Namespace: namespace, Verb: rule.Verbs[0], Group: rule.APIGroups[0],
			Resource: resource, Subresource: subresource, Name: cmp.Or(rule.ResourceNames...),
		},
	}}
	Eventually(t, "the account's rights", func() error {
		answer, err := client.AuthorizationV1().SelfSubjectAccessReviews().Create(t.Context(), question, metav1.CreateOptions{})
		if err == nil && !answer.Status.Allowed {
			return errors.New("not granted yet")
		}
		return err
	})
}

// ConfigFrom loads a kubeconfig's current context, with no rate limit.
func ConfigFrom(t testing.TB, path string) *rest.Config {
	t.Helper()
	config, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(
		&clientcmd.ClientConfigLoadingRules{ExplicitPath: path}, &clientcmd.ConfigOverrides{}).ClientConfig()
	must(t, err)
	config.QPS = -1
	return config
}
