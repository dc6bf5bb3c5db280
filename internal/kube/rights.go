package kube

import (
	"context"
	"strings"

	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ballast-ops/ballast/internal/state"
)

// Permission is one verb on one resource, such as {"create", "", "pods/portforward"}.
type Permission struct{ Verb, Group, Resource string }

// Require refuses unless the user has every right in the namespace, and names those missing.
func (c *Client) Require(ctx context.Context, namespace string, rights ...Permission) error {
	type answer struct {
		allowed bool
		err     error
	}
	answers := make([]chan answer, len(rights))
	for i, right := range rights {
		answers[i] = make(chan answer, 1)
		go func() {
			resource, subresource, _ := strings.Cut(right.Resource, "/")
			review, err := c.AuthorizationV1().SelfSubjectAccessReviews().Create(ctx, &authorizationv1.SelfSubjectAccessReview{
				Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &authorizationv1.ResourceAttributes{
					Namespace: namespace, Verb: right.Verb, Group: right.Group, Resource: resource, Subresource: subresource,
				}},
			}, metav1.CreateOptions{})
			answers[i] <- answer{err == nil && review.Status.Allowed, err}
		}()
	}
	var missing []string
	for i, right := range rights {
		switch got := <-answers[i]; {
		case apierrors.IsForbidden(got.err):
			// Where reviews themselves are forbidden, the write will give the answer.
		case got.err != nil:
			return got.err
		case !got.allowed:
			missing = append(missing, right.Verb+" "+right.Resource)
		}
	}
	if len(missing) == 0 {
		return nil
	}
	scope := "cluster-wide"
	if namespace != "" {
		scope = "in namespace " + namespace
	}
	return state.Refuse("forbidden: you may not %s %s; ask for that, or use another context", strings.Join(missing, ", "), scope)
}
