package rules

import (
	"cmp"
	"errors"
	"fmt"

	"google.golang.org/protobuf/proto"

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

// QueriedNode returns the name to look up for a query that gives this one. A node's login can ask only about its own node.
func QueriedNode(snap state.Snapshot, caller *ebbv1.Caller, name string) (string, error) {
	if caller.GetRole() != ebbv1.Role_ROLE_NODE {
		return name, nil
	} else if own, _ := snap.Mirror.Resolve(caller.Name); own == nil {
		// The mirror may not have been read yet. The query then gets the same reply as anyone's about this node.
		return caller.Name, nil
	}
	own, err := NodeFor(snap, caller, name)
	return own.GetId(), err
}

// CheckCaller returns why a caller may not make a request. NATS has already checked the kind of request, which is all that limits a role.
// A node's login is also limited to its own node, and may not change what other requests do.
func CheckCaller(snap state.Snapshot, caller *ebbv1.Caller, request proto.Message) error {
	if caller.GetRole() != ebbv1.Role_ROLE_NODE {
		return nil
	}
	switch r := request.(type) {
	case *ebbv1.DrainRequest:
		return cmp.Or(checkOwnNode(snap, caller, r.Nodes), checkOwnOptions(r))
	case *ebbv1.RestoreRequest:
		return checkOwnNode(snap, caller, r.Nodes)
	default:
		return errors.New("a node's login may only drain and restore its node")
	}
}

// checkOwnNode checks the nodes of a valid request, which names none if it chooses them in another way.
func checkOwnNode(snap state.Snapshot, caller *ebbv1.Caller, names []string) error {
	if len(names) == 0 {
		return errors.New("a node's login must name its own node, and may not choose nodes in another way")
	}
	for _, name := range names {
		if _, err := NodeFor(snap, caller, name); err != nil {
			return err
		}
	}
	return nil
}

func checkOwnOptions(r *ebbv1.DrainRequest) error {
	switch {
	case r.Update:
		return errors.New("a node's login may not use update, which replaces the options of other requests")
	case r.HoldUntil == ebbv1.HoldUntil_HOLD_UNTIL_RESTORED:
		return errors.New("a node's login may not use hold_until (--hold-until), which keeps a slot from other nodes")
	default:
		return nil
	}
}
