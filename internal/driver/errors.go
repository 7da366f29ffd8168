package driver

import (
	"crypto/tls"
	"errors"
	"net"
	"net/url"
	"time"
)

// The errors of calls that certainly had no effect.
var (
	ErrRefused     = errors.New("refused")
	ErrUnreachable = errors.New("unreachable")
	// ErrHeld is a stop that is unlikely to work until the alloc or its budget changes.
	ErrHeld = errors.New("held")
	// ErrNoCapacity comes with the resource or constraint that is short, as its words.
	ErrNoCapacity = errors.New("no room")
	ErrJobChanged = errors.New("someone has scaled or deployed the job")
)

// ErrNotRecreated comes with ErrNoRoom when a replacement would not even be created.
var ErrNotRecreated = errors.New("not recreated")

// ErrDisplaces comes with ErrNoRoom when a replacement would fit only by preempting other work.
var ErrDisplaces = errors.New("displaces")

// Displaces is ErrNoRoom and ErrDisplaces in these words.
func Displaces(why string) error { return Because(errors.New(why), ErrNoCapacity, ErrDisplaces) }

// NoCapacity is ErrNoRoom in these words.
func NoCapacity(why string) error { return Because(errors.New(why), ErrNoCapacity) }

// NotRecreated is ErrNoRoom and ErrNotRecreated in these words.
func NotRecreated(why string) error { return Because(errors.New(why), ErrNoCapacity, ErrNotRecreated) }

// LaterError is among an error's kinds when the cluster has answered "not now". The call is repeated with back-off.
type LaterError struct {
	// Answer is the cluster's own words, and ByWebhook is set if they are a webhook's.
	Answer    string
	ByWebhook bool
	// After is the least wait that the cluster has asked for.
	After time.Duration
}

func (e LaterError) Error() string { return e.Answer }

// Because is an error in the words of cause, that is also each of kinds.
func Because(cause error, kinds ...error) error { return classified{cause, kinds} }

type classified struct {
	error
	kinds []error
}

func (c classified) Unwrap() []error { return append([]error{c.error}, c.kinds...) }

// WithoutURL is the cause of an HTTP client's error, for a message that has the address already.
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
