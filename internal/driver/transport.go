package driver

import (
	"crypto/tls"
	"errors"
	"net"
	"net/url"
)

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
