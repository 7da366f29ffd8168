package rules

import (
	"fmt"

	"github.com/ebb/ebb/internal/state"
	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// NodeFor returns the node that a caller means by name. A node's login can mean only its own node, and may leave the name empty.
func NodeFor(snap state.Snapshot, caller *ebbv1.Caller, name string) (*ebbv1.Node, error) {
	if caller.GetRole() != ebbv1.Role_ROLE_NODE {
		return snap.Mirror.Resolve(name)
	}
	own, err := snap.Mirror.Resolve(caller.Name)
	if err != nil {
		return nil, err
	} else if own.Id != caller.Name && own.Name != caller.Name {
		// The login's name is only a prefix of this node's id.
		return nil, fmt.Errorf("%w %q", state.ErrUnknownNode, caller.Name)
	}
	if named, _ := snap.Mirror.Resolve(name); name != "" && named.GetId() != own.Id {
		return nil, fmt.Errorf("the login of the node %s may not act on %q", own.Name, words.Clip(name, 100))
	}
	return own, nil
}
