package kube

import (
	"context"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ballast-ops/ballast/internal/state"
)

// Permission is one verb on one resource, such as {"create", "", "pods/portforward"}.
type Permission struct{ Verb, Group, Resource string }

// Require refuses unless the user has every permission in the namespace, and names those missing.
func (c *Client) Require(ctx context.Context, namespace string, permissions ...Permission) error {
	var reviews errgroup.Group
	missing := make([]string, len(permissions))
	for i, permission := range permissions {
		reviews.Go(func() error {
			resource, subresource, _ := strings.Cut(permission.Resource, "/")
			review, err := c.AuthorizationV1().SelfSubjectAccessReviews().Create(ctx, &authorizationv1.SelfSubjectAccessReview{
				Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &authorizationv1.ResourceAttributes{
					Namespace: namespace, Verb: permission.Verb, Group: permission.Group, Resource: resource, Subresource: subresource,
				}},
			}, metav1.CreateOptions{})
			if apierrors.IsForbidden(err) {
				return nil // Where reviews themselves are forbidden, the write will give the answer.
			}
			if err == nil && !review.Status.Allowed {
				missing[i] = permission.Verb + " " + permission.Resource
			}
			return err
		})
	}
	if err := reviews.Wait(); err != nil {
		return err
	}
	missing = slices.DeleteFunc(missing, func(text string) bool { return text == "" })
	if len(missing) == 0 {
		return nil
	}
	scope := "cluster-wide"
	if namespace != "" {
		scope = "in namespace " + namespace
	}
	return state.Refuse("forbidden: you may not %s %s; ask for that, or use another context", strings.Join(missing, ", "), scope)
}
