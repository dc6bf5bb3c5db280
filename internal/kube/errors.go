package kube

import (
	"context"
	"errors"
	"io"
	"net"
	"net/url"
	"strings"

	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilnet "k8s.io/apimachinery/pkg/util/net"

	"github.com/ballast-ops/ballast/internal/state"
)

// IsTransient reports whether a request failed for the link or a busy server, so that trying
// again may work. The outcome of such a write is unknown.
func IsTransient(err error) bool {
	if err == nil || errors.Is(err, ErrReadOnly) || errors.Is(err, context.Canceled) {
		return false
	}
	return errors.As(err, new(*url.Error)) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, net.ErrClosed) ||
		utilnet.IsHTTP2ConnectionLost(err) || utilnet.IsConnectionReset(err) ||
		strings.Contains(err.Error(), "when reading response body") ||
		apierrors.IsServerTimeout(err) || apierrors.IsTimeout(err) || apierrors.IsTooManyRequests(err) ||
		apierrors.IsServiceUnavailable(err) || apierrors.IsUnauthorized(err) || isBadGateway(err)
}

// IsOutage reports whether the server gave no verdict on a request, so that an older copy is the
// best answer there is. Unlike IsTransient it counts every 5xx, and no 401.
func IsOutage(err error) bool {
	if status := apierrors.APIStatus(nil); errors.As(err, &status) {
		return status.Status().Code >= 500 || apierrors.IsTooManyRequests(err)
	}
	return IsTransient(err) || errors.Is(err, context.DeadlineExceeded)
}

func isBadGateway(err error) bool {
	var status apierrors.APIStatus
	return errors.As(err, &status) && status.Status().Code == 502
}

// briefly words a failed request without its address, which would fill the line.
func briefly(err error) string {
	if errors.Is(err, context.DeadlineExceeded) {
		return "no answer in time"
	}
	if request := (*url.Error)(nil); errors.As(err, &request) {
		err = request.Err
	} else if status := (*apierrors.StatusError)(nil); errors.As(err, &status) {
		err = status
	}
	return state.Clean(strings.TrimPrefix(err.Error(), "failed to list <unspecified>: "))
}

// ReadError words the failure to read a request's target. hint is a command that lists the choices.
func ReadError(err error, target state.Ref, hint string) error {
	switch {
	case apierrors.IsNotFound(err):
		return state.Refuse("%s not found in namespace %q: check the name and -n; `%s` lists what is there", target, target.Namespace, hint)
	case apierrors.IsForbidden(err):
		return state.Refuse("cannot read %s: %w; ask for that right", target, err)
	}
	return state.Refuse("cannot read %s: %w", target, err)
}

// Right is one verb on one resource, such as {"create", "", "pods/portforward"}.
type Right struct{ Verb, Group, Resource string }

// Require refuses unless the user has every right in the namespace, and names those missing.
func (c *Client) Require(ctx context.Context, namespace string, rights ...Right) error {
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
