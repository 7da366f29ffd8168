package nomad

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"os"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/hashicorp/nomad/api"

	"github.com/ebb/ebb/internal/driver"
)

// capabilities is what ebb needs in every namespace.
var capabilities = []string{"list-jobs", "read-job", "alloc-lifecycle"}

// rules is the part of an ACL policy that concerns ebb, as Nomad has parsed it.
type rules struct {
	Node       struct{ Policy string }
	Namespaces []struct {
		Name         string
		Capabilities []string
	}
}

// tokenChecker verifies that the token has every permission that ebb needs.
type tokenChecker struct{ client *client }

// checkToken makes sure that the token sees everything. Nomad filters lists by the token and
// answers 200, even the list of namespaces, so the only way to know is to read its policies.
func (t *tokenChecker) checkToken(ctx context.Context) error {
	if t.client.secret.isIdentity() {
		return t.checkIdentity(ctx)
	}
	var token struct{ AccessorID, Type string }
	err := t.client.read(ctx, "/v1/acl/token/self", &token)
	if err != nil && strings.Contains(err.Error(), "missing secret id") {
		// Nomad 1.9 answers with this error when no token is sent.
		token.AccessorID, err = "anonymous", nil
	}
	switch {
	case err != nil && strings.Contains(err.Error(), "ACL support disabled"):
		return nil
	case errors.Is(err, errNotFound):
		return fmt.Errorf("the token in %s is %w: Nomad at %s does not know it", t.client.secret.source(), driver.ErrRefused, t.client.address)
	case err != nil && (strings.Contains(err.Error(), "failed to parse signed token") || isTokenLookupFailure(err)):
		return fmt.Errorf("the token in %s is %w: Nomad at %s does not recognize its format", t.client.secret.source(), driver.ErrRefused, t.client.address)
	case err != nil:
		return err
	case token.Type == "management" || token.AccessorID == "acls-disabled":
		return nil
	}

	policies, err := t.policies(ctx)
	if token.AccessorID == "anonymous" && (errors.Is(err, driver.ErrRefused) || err == nil && len(missingPermissions(policies)) > 0) {
		return fmt.Errorf("access is %w: Nomad at %s has ACLs on, and NOMAD_TOKEN is not set", driver.ErrRefused, t.client.address)
	}
	if err != nil {
		return err
	}
	return t.refuseIfMissing("token", missingPermissions(policies))
}

func (t *tokenChecker) refuseIfMissing(credential string, missing []string) error {
	if len(missing) == 0 {
		return nil
	}
	return driver.Because(fmt.Errorf("the %s for Nomad at %s lacks %s", credential, t.client.address, strings.Join(missing, "; ")), driver.ErrRefused)
}

// checkIdentity is checkToken for a workload identity, whose policies are those attached to its job.
func (t *tokenChecker) checkIdentity(ctx context.Context) error {
	const credential = "workload identity"
	policies, err := t.policies(ctx)
	switch {
	case err == nil:
		return t.refuseIfMissing(credential, missingPermissions(policies))
	case strings.Contains(err.Error(), "ACL support disabled"):
		return nil
	case !isTokenLookupFailure(err):
		return err
	}
	// An older Nomad does not list a workload identity's policies. Reading a namespace that does not exist tests for a rule for "*".
	var missing []string
	for _, read := range [][2]string{{"/v1/nodes", "node:write"}, {"/v1/jobs", `list-jobs in namespace "*"`}, {"/v1/allocations", `read-job in namespace "*"`}} {
		_, err := t.client.get(ctx, read[0], &[]struct{}{}, api.QueryOptions{Namespace: "ebb-no-such-namespace", PerPage: 1})
		if errors.Is(err, driver.ErrRefused) {
			missing = append(missing, read[1])
		} else if err != nil {
			return err
		}
	}
	return t.refuseIfMissing(credential, missing)
}

// isTokenLookupFailure reports whether a call failed because Nomad looked for a secret that is not a UUID, such as a workload identity, among its ACL tokens.
func isTokenLookupFailure(err error) bool {
	return strings.Contains(err.Error(), "acl token lookup failed")
}

// policies reads the token's policies, those of its roles included.
func (t *tokenChecker) policies(ctx context.Context) ([]rules, error) {
	var stubs []struct{ Name string }
	if err := t.client.read(ctx, "/v1/acl/policies", &stubs); err != nil {
		return nil, err
	}
	var policies []rules
	for _, stub := range stubs {
		var policy struct{ RulesJSON rules }
		if err := t.client.read(ctx, "/v1/acl/policy/"+url.PathEscape(stub.Name), &policy); err != nil {
			return nil, err
		}
		policies = append(policies, policy.RulesJSON)
	}
	return policies, nil
}

// missingPermissions lists what the policies together do not grant. Rules for the same namespace add up, a deny overrides them, and
// the most specific name wins. So there must be a rule for "*", and every rule must grant all that ebb needs.
func missingPermissions(policies []rules) []string {
	granted := map[string][]string{"*": nil}
	var node []string
	for _, policy := range policies {
		node = append(node, policy.Node.Policy)
		for _, namespace := range policy.Namespaces {
			granted[namespace.Name] = append(granted[namespace.Name], namespace.Capabilities...)
		}
	}
	var missing []string
	if !slices.Contains(node, "write") || slices.Contains(node, "deny") {
		missing = append(missing, "node:write")
	}
	for _, name := range slices.Sorted(maps.Keys(granted)) {
		has := func(capability string) bool {
			return slices.Contains(granted[name], capability) && !slices.Contains(granted[name], "deny")
		}
		if absent := slices.DeleteFunc(slices.Clone(capabilities), has); len(absent) > 0 {
			missing = append(missing, fmt.Sprintf("%s in namespace %q", strings.Join(absent, ", "), name))
		}
	}
	return missing
}

// tokenFileVariable names a file with the token. Unlike NOMAD_TOKEN, that can change while the process runs.
const tokenFileVariable = "EBB_NOMAD_TOKEN_FILE"

// secret holds the ACL token, which comes from the token file if there is one, and otherwise from NOMAD_TOKEN.
type secret struct {
	file  string
	token atomic.Pointer[string]
}

// read takes the token from the file, if there is one, and reports whether it has changed.
func (s *secret) read() (changed bool, err error) {
	if s.file == "" {
		return false, nil
	}
	data, err := os.ReadFile(s.file)
	words := strings.Fields(string(data))
	if err == nil && len(words) != 1 {
		err = fmt.Errorf("%s must hold a token and nothing else", s.file)
	}
	if err != nil {
		return false, driver.Because(fmt.Errorf("read %s: %w", tokenFileVariable, err), driver.ErrRefused)
	}
	old := s.token.Swap(&words[0])
	return old == nil || *old != words[0], nil
}

func (s *secret) get() string { return *s.token.Load() }

// isIdentity reports whether the token is a workload identity, which is a JWT. An ACL token is a UUID.
func (s *secret) isIdentity() bool { return strings.Count(s.get(), ".") == 2 }

// source is where an operator finds the token.
func (s *secret) source() string { return cmp.Or(s.file, "NOMAD_TOKEN") }
