package config

import (
	"errors"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	"golang.org/x/net/http/httpguts"

	"github.com/ebb/ebb/internal/webhook"
)

// No error in this file quotes a value, since it may be a secret. Nothing here reads the files or the variables that the policy names.

// targetFields returns the readers of the keys that describe a server to call. The caller adds its own keys, and requires "url".
func targetFields(t *webhook.Target) fields {
	return fields{
		// The address to call. A user and password in it are sent as basic authentication. It is required.
		"url": func(n *yaml.Node) error { return readURL(n, &t.URL) },
		// More headers, by name.
		"headers": func(n *yaml.Node) error { return readHeaders(n, t) },
		// A secret for the `Authorization` header.
		"bearer_token": func(n *yaml.Node) error { return readSecret(n, "bearer_token", &t.BearerToken) },
		// A secret key in base64, with which ebb signs each call as Standard Webhooks specifies.
		"signing_secret": func(n *yaml.Node) error { return readSecret(n, "signing_secret", &t.SigningSecret) },
		// The certificates to trust in place of the system's.
		"ca_file": into(&t.CAFile, parsePath),
	}
}

func readURL(n *yaml.Node, to *webhook.Value) error {
	if err := readValue(n, "url", to); err != nil || to.Text == "" {
		return err
	}
	if _, err := webhook.ParseURL(to.Text); err != nil {
		return errorAt(n, "the url %v", err)
	}
	return nil
}

func readSecret(n *yaml.Node, key string, to *webhook.Value) error {
	if n.Kind != yaml.MappingNode {
		return errorAt(n, "the policy holds no secrets, so write %s as {file: PATH} or {env: NAME}", key)
	}
	return readValue(n, key, to)
}

// placeholder is how other programs' files refer to an environment variable.
var placeholder = regexp.MustCompile(`\$\{\w+\}|(^|\s)\$[A-Z_][A-Z0-9_]*$`)

// readValue reads text, {file: PATH} or {env: NAME}.
func readValue(n *yaml.Node, key string, to *webhook.Value) error {
	switch text := strings.TrimSpace(n.Value); {
	case n.Kind == yaml.MappingNode && len(n.Content) == 2 && n.Content[0].Value == "file":
		if strings.Contains(resolve(n.Content[1]).Value, "://") {
			return errorAt(n, "file must be the path of a file, and this is a URL")
		}
		return into(&to.File, parsePath)(resolve(n.Content[1]))
	case n.Kind == yaml.MappingNode && len(n.Content) == 2 && n.Content[0].Value == "env":
		if to.Env = strings.TrimSpace(resolve(n.Content[1]).Value); !variableName.MatchString(to.Env) {
			return errorAt(n, "env must be the name of an environment variable, such as HOOK_URL, without a $")
		}
	case n.Kind != yaml.ScalarNode:
		return errorAt(n, "%s must be one value, {file: PATH} or {env: NAME}", key)
	case n.Tag == nullTag || text == "":
		return errorAt(n, "%s is empty", key)
	case len(text) > maxValueBytes:
		return errorAt(n, "%s is %d bytes long, and the limit is %d; put it in a file", key, len(text), maxValueBytes)
	case placeholder.MatchString(text):
		return errorAt(n, "ebb does not expand variables in %s; write {env: NAME} for the whole value", key)
	case !httpguts.ValidHeaderFieldValue(text):
		return errorAt(n, "%s has a line break or a control character", key)
	default:
		to.Text = text
	}
	return nil
}

var variableName = regexp.MustCompile(`^[A-Za-z_]\w*$`)

func parsePath(text string) (string, error) {
	if text == "" || strings.ContainsAny(text, "\x00\n") {
		return "", errors.New("is not the path of a file")
	}
	return text, nil
}

// ownHeaders are set by ebb or by its HTTP client.
var ownHeaders = []string{"Content-Length", "Idempotency-Key", "Transfer-Encoding", "Webhook-Id", "Webhook-Signature", "Webhook-Timestamp"}

func readHeaders(n *yaml.Node, t *webhook.Target) error {
	if n.Kind != yaml.MappingNode && n.Tag != nullTag || len(n.Content) > 2*maxItems {
		return errorAt(n, "headers must be a mapping of at most %d names to their values", maxItems)
	}
	t.Headers = map[string]webhook.Value{}
	for pair := range slices.Chunk(n.Content, 2) {
		name := http.CanonicalHeaderKey(pair[0].Value)
		switch {
		case !httpguts.ValidHeaderFieldName(name) || len(name) > maxValueBytes:
			return errorAt(pair[0], "this is not the name of a header, such as X-Api-Key")
		case slices.Contains(ownHeaders, name):
			return errorAt(pair[0], "ebb sets the header %s itself", name)
		case t.Headers[name].IsSet():
			return errorAt(pair[0], "the header %s is given twice", name)
		}
		var value webhook.Value
		if err := readValue(resolve(pair[1]), "the header "+name, &value); err != nil {
			return err
		}
		t.Headers[name] = value
	}
	return nil
}
