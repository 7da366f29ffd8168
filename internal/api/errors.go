package api

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"google.golang.org/protobuf/proto"

	"github.com/ebb/ebb/internal/weblogin"
	"github.com/ebb/ebb/internal/wire"
	"github.com/ebb/ebb/pkg/client"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// failure is an error that has an HTTP status. Any other error is reported as 503.
type failure struct {
	status int
	cause  string
	// allow is the method that a 405 names.
	allow string
}

func (f *failure) Error() string { return f.cause }

func failf(status int, format string, args ...any) error {
	return &failure{status: status, cause: fmt.Sprintf(format, args...)}
}

// classify gives a status to the errors of NATS and of pkg/client.
func classify(err error, rt route) error {
	rejection, rejected := errors.AsType[*client.RejectedError](err)
	switch {
	case errors.Is(err, nats.ErrPermissionViolation):
		return failf(http.StatusForbidden, "this login may not use %s, which needs the role %s: %v", rt.path, rt.role(), err)
	case errors.Is(err, nats.ErrMaxPayload):
		return failf(http.StatusRequestEntityTooLarge, "the request is over what NATS takes in one message")
	case rejected:
		return refusal(rejection.Cause, http.StatusUnprocessableEntity)
	default:
		return err
	}
}

// refusal gives a status to a cause for which ebb has refused a request or a query. The coordinator sends such a cause only as text,
// so each of these wordings has a test that gets it from a real coordinator.
func refusal(cause string, otherwise int) error {
	switch {
	case strings.HasPrefix(cause, "the login of the node ") || strings.HasPrefix(cause, "a node's login "):
		return failf(http.StatusForbidden, "%s", cause)
	case strings.HasPrefix(cause, "another kind of request has had the id ") || strings.HasPrefix(cause, "a request for other nodes has had the id "):
		return failf(http.StatusConflict, "%s", cause)
	case strings.HasPrefix(cause, "ambiguous node "):
		return failf(http.StatusUnprocessableEntity, "%s", cause)
	default:
		return failf(otherwise, "%s", cause)
	}
}

// queryError gives a status to the error of a query. pkg/client returns the error in a reply as bare text, and wraps every other.
func queryError(err error) error {
	if _, hasStatus := errors.AsType[*failure](err); err == nil || hasStatus || errors.Unwrap(err) != nil {
		return err
	}
	return refusal(err.Error(), http.StatusNotFound)
}

func writeError(w http.ResponseWriter, err error, requestID string, isCheck bool) {
	status, body := http.StatusServiceUnavailable, &ebbv1.HttpError{Error: strings.ToValidUTF8(err.Error(), "?"), RequestId: requestID}
	if f, ok := errors.AsType[*failure](err); ok {
		if status = f.status; f.allow != "" {
			w.Header().Set("Allow", f.allow)
		}
	} else if refused, ok := errors.AsType[*weblogin.Error](err); ok {
		status = refused.Status
	}
	switch status {
	case http.StatusUnauthorized:
		w.Header().Set("WWW-Authenticate", weblogin.Challenge)
	case http.StatusTooManyRequests, http.StatusServiceUnavailable, http.StatusGatewayTimeout:
		w.Header().Set("Retry-After", "1")
	}
	if isCheck {
		body.Safe = new(false)
	}
	_ = writeMessage(w, status, body)
}

// writeMessage writes a reply in the JSON that the command line prints.
func writeMessage(w http.ResponseWriter, status int, m proto.Message) error {
	data, err := wire.CompactJSON(m)
	if err == nil {
		write(w, status, data)
	}
	return err
}

func write(w http.ResponseWriter, status int, data []byte) {
	writeHeader(w, status, "application/json")
	_, _ = fmt.Fprintf(w, "%s\n", data)
}

func writeHeader(w http.ResponseWriter, status int, contentType string) {
	_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(ioTimeout))
	w.Header().Set("Content-Type", contentType)
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.WriteHeader(status)
}
