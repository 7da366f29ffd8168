package driver

import (
	"crypto/tls"
	"errors"
	"net"
	"net/url"
	"time"
)

// These errors mean that the call certainly had no effect.
var (
	ErrRefused     = errors.New("refused")
	ErrUnreachable = errors.New("unreachable")
	// ErrHeld means that a stop is unlikely to succeed until the alloc or its budget changes.
	ErrHeld = errors.New("held")
	// ErrNoCapacity means that a replacement would not fit. The text of the error names the resource or constraint that prevents it.
	ErrNoCapacity = errors.New("no capacity")
	ErrJobChanged = errors.New("someone has scaled or deployed the workload")
)

// ErrNotRecreated comes with ErrNoCapacity when a replacement would not even be created.
var ErrNotRecreated = errors.New("not recreated")

// ErrDisplaces comes with ErrNoCapacity when a replacement would fit only by preempting other work.
var ErrDisplaces = errors.New("displaces")

// Displaces returns an error with this text that wraps ErrNoCapacity and ErrDisplaces.
func Displaces(why string) error { return Because(errors.New(why), ErrNoCapacity, ErrDisplaces) }

// NoCapacity returns an error with this text that wraps ErrNoCapacity.
func NoCapacity(why string) error { return Because(errors.New(why), ErrNoCapacity) }

// NotRecreated returns an error with this text that wraps ErrNoCapacity and ErrNotRecreated.
func NotRecreated(why string) error { return Because(errors.New(why), ErrNoCapacity, ErrNotRecreated) }

// LaterError is wrapped by an error when the cluster has asked ebb to try again later. The call is repeated with back-off.
type LaterError struct {
	// Answer is the text of the cluster's response. ByWebhook is set if an admission webhook wrote it.
	Answer    string
	ByWebhook bool
	// After is the least wait that the cluster has asked for.
	After time.Duration
}

func (e LaterError) Error() string { return e.Answer }

// Because returns an error that has the text of cause, and wraps both cause and each of kinds.
func Because(cause error, kinds ...error) error { return classified{cause, kinds} }

type classified struct {
	error
	kinds []error
}

func (c classified) Unwrap() []error { return append([]error{c.error}, c.kinds...) }

// WithoutURL strips the URL from an HTTP client's error, for use in a message that already names the address.
func WithoutURL(err error) error {
	if request, ok := errors.AsType[*url.Error](err); ok {
		return request.Err
	}
	return err
}

// NeverSent reports whether a request failed before the server could have had any of it.
func NeverSent(err error) bool {
	dial, _ := errors.AsType[*net.OpError](err)
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	return dial != nil && dial.Op == "dial" || untrusted
}
