// Package webhook calls the HTTP servers that the policy names. Its errors and replies may be shown to anybody:
// they can name a server's host and port, but have no other part of its URL, and no secret.
package webhook

import (
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"
	"golang.org/x/net/http/httpguts"
)

// A Target is a server, and the way to call it. Only the URL is required.
type Target struct {
	URL     Value
	Headers map[string]Value
	// BearerToken is sent in the Authorization header.
	BearerToken Value
	// SigningSecret signs each POST as the Standard Webhooks specification says.
	SigningSecret Value
	// CAFile has the certificates to trust in place of the system's.
	CAFile string
}

// Check reads all that a call would read, and returns the first problem. It calls nobody.
func (t Target) Check() error {
	_, err := t.resolve()
	return err
}

// ParseURL returns an error that reads as the rest of a sentence about the URL. The error does not quote the URL.
func ParseURL(text string) (*url.URL, error) {
	u, err := url.Parse(text)
	switch {
	case err != nil || strings.ContainsAny(text, " \t"):
		return nil, errors.New("is not a valid URL; look for a space, a stray % or a wrong port")
	case u.Scheme != "http" && u.Scheme != "https":
		return nil, errors.New("does not begin with http:// or https://")
	case u.Hostname() == "":
		return nil, errors.New("has no host")
	}
	if port, err := strconv.ParseUint(u.Port(), 10, 16); u.Port() != "" && (err != nil || port == 0) {
		return nil, errors.New("has a port that is not from 1 to 65535")
	}
	return u, nil
}

// resolved is a target whose files and environment variables have been read.
type resolved struct {
	url     *url.URL
	header  http.Header
	signer  *standardwebhooks.Webhook
	roots   *x509.CertPool
	secrets secrets
}

func (t Target) resolve() (*resolved, error) {
	text, err := t.URL.read()
	if err != nil {
		return nil, fmt.Errorf("read the url: %w", err)
	}
	r := &resolved{header: http.Header{"User-Agent": {"ebb"}}}
	if r.url, err = ParseURL(text); err != nil {
		return nil, fmt.Errorf("the url in %s %w", t.URL, err)
	}
	r.secrets.addURL(r.url)
	if user := r.url.User; user != nil {
		password, _ := user.Password()
		(&http.Request{Header: r.header}).SetBasicAuth(user.Username(), password)
		r.secrets.add(strings.TrimPrefix(r.header.Get("Authorization"), "Basic "))
	}
	for name, value := range t.Headers {
		if err := r.setHeader(name, "", value); err != nil {
			return nil, err
		}
	}
	if t.BearerToken.IsSet() {
		if err := r.setHeader("Authorization", "Bearer ", t.BearerToken); err != nil {
			return nil, err
		}
	}
	if err := r.readSigningSecret(t.SigningSecret); err != nil {
		return nil, err
	}
	return r, r.readRoots(t.CAFile)
}

func (r *resolved) setHeader(name, prefix string, value Value) error {
	text, err := value.read()
	if err != nil {
		return fmt.Errorf("read the header %s: %w", name, err)
	}
	if !httpguts.ValidHeaderFieldValue(text) {
		return fmt.Errorf("the header %s in %s has a line break or a control character", name, value)
	}
	r.header.Set(name, prefix+text)
	// The credential is the last word, as in "Bearer TOKEN".
	if last := text[strings.LastIndexByte(text, ' ')+1:]; value.Text == "" || strings.EqualFold(name, "Authorization") || len(last) >= tokenBytes {
		r.secrets.add(last)
	}
	return nil
}

func (r *resolved) readSigningSecret(value Value) error {
	if !value.IsSet() {
		return nil
	}
	text, err := value.read()
	if err != nil {
		return fmt.Errorf("read the signing secret: %w", err)
	}
	if r.signer, err = standardwebhooks.NewWebhook(text); err != nil {
		return fmt.Errorf("the signing secret in %s is not base64; make one with 'openssl rand -base64 32'", value)
	}
	r.secrets.add(strings.TrimPrefix(text, "whsec_"))
	return nil
}

func (r *resolved) readRoots(path string) error {
	if path == "" {
		return nil
	}
	pem, err := readFile(path)
	if err != nil {
		return fmt.Errorf("read the CA file: %w", err)
	}
	if r.roots = x509.NewCertPool(); !r.roots.AppendCertsFromPEM(pem) {
		return fmt.Errorf("the CA file %s has no certificate in PEM", path)
	}
	return nil
}
