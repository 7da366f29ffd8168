package nomad

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"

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

// checkToken makes sure that the token sees everything. Nomad filters lists by the token and
// answers 200, even the list of namespaces, so the only way to know is to read its policies.
func (d *Driver) checkToken(ctx context.Context) error {
	if d.secret.isIdentity() {
		return d.checkIdentity(ctx)
	}
	var token struct{ AccessorID, Type string }
	_, err := d.get(ctx, "/v1/acl/token/self", &token, api.QueryOptions{})
	if err != nil && strings.Contains(err.Error(), "missing secret id") {
		// Nomad 1.9 answers with this error when no token is sent.
		token.AccessorID, err = "anonymous", nil
	}
	switch {
	case err != nil && strings.Contains(err.Error(), "ACL support disabled"):
		return nil
	case errors.Is(err, errNotFound):
		return fmt.Errorf("the token in %s is %w: Nomad at %s does not know it", d.secret.source(), driver.ErrRefused, d.address)
	case err != nil && (strings.Contains(err.Error(), "failed to parse signed token") || takenForToken(err)):
		return fmt.Errorf("the token in %s is %w: Nomad at %s does not take it for a token at all", d.secret.source(), driver.ErrRefused, d.address)
	case err != nil:
		return err
	case token.Type == "management" || token.AccessorID == "acls-disabled":
		return nil
	}

	policies, err := d.policies(ctx)
	if token.AccessorID == "anonymous" && (errors.Is(err, driver.ErrRefused) || err == nil && len(lacking(policies)) > 0) {
		return fmt.Errorf("access is %w: Nomad at %s has ACLs on, and NOMAD_TOKEN is not set", driver.ErrRefused, d.address)
	}
	if err != nil {
		return err
	}
	return d.refuseLacking("token", lacking(policies))
}

func (d *Driver) refuseLacking(credential string, lacks []string) error {
	if len(lacks) == 0 {
		return nil
	}
	return driver.Because(fmt.Errorf("the %s for Nomad at %s lacks %s", credential, d.address, strings.Join(lacks, "; ")), driver.ErrRefused)
}

// checkIdentity is checkToken for a workload identity, whose policies are those attached to its job.
func (d *Driver) checkIdentity(ctx context.Context) error {
	const credential = "workload identity"
	policies, err := d.policies(ctx)
	switch {
	case err == nil:
		return d.refuseLacking(credential, lacking(policies))
	case strings.Contains(err.Error(), "ACL support disabled"):
		return nil
	case !takenForToken(err):
		return err
	}
	// An older Nomad shows an identity no policies. Only a rule for "*" lets it read a namespace that does not exist.
	var lacks []string
	for _, read := range [][2]string{{"/v1/nodes", "node:write"}, {"/v1/jobs", `list-jobs in namespace "*"`}, {"/v1/allocations", `read-job in namespace "*"`}} {
		_, err := d.get(ctx, read[0], &[]struct{}{}, api.QueryOptions{Namespace: "ebb-no-such-namespace", PerPage: 1})
		if errors.Is(err, driver.ErrRefused) {
			lacks = append(lacks, read[1])
		} else if err != nil {
			return err
		}
	}
	return d.refuseLacking(credential, lacks)
}

// takenForToken reports whether a call failed because Nomad looked for a secret that is not a UUID, such as a workload identity, among its ACL tokens.
func takenForToken(err error) bool { return strings.Contains(err.Error(), "acl token lookup failed") }

// policies reads the token's policies, those of its roles included.
func (d *Driver) policies(ctx context.Context) ([]rules, error) {
	var stubs []struct{ Name string }
	if _, err := d.get(ctx, "/v1/acl/policies", &stubs, api.QueryOptions{}); err != nil {
		return nil, err
	}
	var policies []rules
	for _, stub := range stubs {
		var policy struct{ RulesJSON rules }
		if _, err := d.get(ctx, "/v1/acl/policy/"+url.PathEscape(stub.Name), &policy, api.QueryOptions{}); err != nil {
			return nil, err
		}
		policies = append(policies, policy.RulesJSON)
	}
	return policies, nil
}

// lacking says what the policies together do not grant. Rules for the same name add up, a deny
// beats them all, and the closest name wins: so there must be a rule for "*", and every rule must do.
func lacking(policies []rules) []string {
	granted := map[string][]string{"*": nil}
	var node []string
	for _, policy := range policies {
		node = append(node, policy.Node.Policy)
		for _, namespace := range policy.Namespaces {
			granted[namespace.Name] = append(granted[namespace.Name], namespace.Capabilities...)
		}
	}
	var lacks []string
	if !slices.Contains(node, "write") || slices.Contains(node, "deny") {
		lacks = append(lacks, "node:write")
	}
	for _, name := range slices.Sorted(maps.Keys(granted)) {
		has := func(capability string) bool {
			return slices.Contains(granted[name], capability) && !slices.Contains(granted[name], "deny")
		}
		if missing := slices.DeleteFunc(slices.Clone(capabilities), has); len(missing) > 0 {
			lacks = append(lacks, fmt.Sprintf("%s in namespace %q", strings.Join(missing, ", "), name))
		}
	}
	return lacks
}
