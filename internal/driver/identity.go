package driver

import (
	"context"
	"errors"
	"fmt"
	"strings"
)

// TokenAudience is the audience that a workload's token must have. A token for any other service therefore proves nothing to ebb.
const TokenAudience = "ebb"

// Workload names the Kubernetes service account or the Nomad job whose tokens prove a node.
type Workload struct{ Namespace, Name string }

func (w Workload) String() string { return w.Namespace + "/" + w.Name }

// ErrBadToken means that a token proves no node, and that asking again would not change that.
var ErrBadToken = errors.New("bad token")

// BadToken returns an error with this text that wraps ErrBadToken.
func BadToken(format string, args ...any) error {
	return Because(fmt.Errorf(format, args...), ErrBadToken)
}

// TokenVerifier returns the id or the name of the node on which the holder of a token runs. It is safe for concurrent use.
// It does not take from the driver's rate limiter, so that logins cannot slow drains down.
type TokenVerifier func(ctx context.Context, token string) (node string, err error)

// Identifier is a driver whose cluster gives workloads tokens that prove their node.
type Identifier interface {
	// Verifier returns a verifier that accepts the tokens of this workload only.
	Verifier(Workload) (TokenVerifier, error)
}

// VerifierFor returns the verifier for the tokens of the workload NAMESPACE/NAME. With no workload, it refuses every token.
func VerifierFor(d Driver, workload string) (TokenVerifier, error) {
	namespace, name, _ := strings.Cut(workload, "/")
	switch identifier, ok := d.(Identifier); {
	case workload == "":
		return func(context.Context, string) (string, error) {
			return "", BadToken("the bridge accepts no token, since it has no --agent-identity")
		}, nil
	case namespace == "" || name == "" || strings.ContainsAny(namespace, ": "):
		return nil, fmt.Errorf("%q is not NAMESPACE/NAME", workload)
	case !ok:
		return nil, errors.New("this kind of cluster has no tokens")
	default:
		return identifier.Verifier(Workload{namespace, name})
	}
}
