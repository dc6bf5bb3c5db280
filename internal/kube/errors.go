package kube

import (
	"context"
	"errors"
	"io"
	"net"
	"net/url"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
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

// IsOutage reports whether the server gave no answer of its own to a request, so that an older copy is the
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

// Briefly words a failed request without its address, which would fill the line.
func Briefly(err error) string {
	if errors.Is(err, context.DeadlineExceeded) {
		return "no answer in time"
	}
	if request := (*url.Error)(nil); errors.As(err, &request) {
		err = request.Err
	} else if status := (*apierrors.StatusError)(nil); errors.As(err, &status) {
		err = status
	}
	return state.Sanitize(strings.TrimPrefix(err.Error(), "failed to list <unspecified>: "))
}

// ReadError words the failure to read a request's target. list is a command that lists the choices.
func ReadError(err error, target state.Ref, list state.Command) error {
	switch {
	case apierrors.IsNotFound(err):
		return state.Refuse("%s not found in namespace %q: check the name and -n; %s lists what is there", target, target.Namespace, list.In(target.Namespace).Hint())
	case apierrors.IsForbidden(err):
		return state.Refuse("cannot read %s: %w; ask for that permission", target, err)
	}
	return state.Refuse("cannot read %s: %w", target, err)
}

// IgnoreNotFound is nil for an object that is gone, and otherwise err.
func IgnoreNotFound(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}
