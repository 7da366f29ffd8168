package wire

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/ebb/ebb/internal/limits"
	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// A message whose sender matters arrives on ebb.from.ROLE.NAME.SUBJECT. NATS lets a login publish only under its own role and name.
const callerPrefix = "ebb.from."

// DirectHeader must be on every message from a named login. A client can have NATS send a reply to any subject of its account,
// including another login's, but it cannot give that reply a header.
const DirectHeader = "Ebb-Direct"

// TokenCheck is the subject on which the bridges answer a TokenQuery.
const TokenCheck = "ebb.token"

// RequestSubjects are the subjects of the requests from outside.
var RequestSubjects = []string{DrainRequest, DrainCancel, NodeRestore, DrainPause, DrainResume, RollRequest, NodeCordon}

// CallerSubjects has, for each role, the subjects on which it names its caller. A role sends its other queries on the plain subjects.
var CallerSubjects = map[ebbv1.Role][]string{
	ebbv1.Role_ROLE_OBSERVER:  nil,
	ebbv1.Role_ROLE_REQUESTER: {DrainRequest},
	ebbv1.Role_ROLE_OPERATOR:  append([]string{AgentReport}, RequestSubjects...),
	ebbv1.Role_ROLE_NODE:      {DrainRequest, NodeRestore, DrainStatus, DrainCheck, AgentReport},
}

// IsNode reports whether the caller is a node's login.
func IsNode(caller *ebbv1.Caller) bool { return caller.GetRole() == ebbv1.Role_ROLE_NODE }

// ParseRole returns the role that has this name, such as "operator".
func ParseRole(name string) (ebbv1.Role, bool) {
	for role := range CallerSubjects {
		if words.Enum(role) == name {
			return role, true
		}
	}
	return ebbv1.Role_ROLE_UNSPECIFIED, false
}

// CallerTokens spells a caller as two subject tokens. NATS also knows an issued login by this text.
func CallerTokens(caller *ebbv1.Caller) string {
	return words.Enum(caller.Role) + "." + escape(caller.Name)
}

// ParseCaller is the inverse of CallerTokens. It returns nil for any other text.
func ParseCaller(tokens string) *ebbv1.Caller {
	roleName, name, _ := strings.Cut(tokens, ".")
	role, known := ParseRole(roleName)
	caller := &ebbv1.Caller{Role: role}
	caller.Name, _ = url.PathUnescape(strings.ReplaceAll(name, "=", "%"))
	if !known || CallerTokens(caller) != tokens || !words.IsGraphic(caller.Name) {
		return nil
	}
	return caller
}

// From returns the subject on which a caller sends what the plain subject stands for. caller is nil for a shared login.
func From(caller *ebbv1.Caller, plain string) string {
	if !slices.Contains(CallerSubjects[caller.GetRole()], plain) {
		return plain
	}
	return callerPrefix + CallerTokens(caller) + "." + plain
}

// FromAnyone matches a plain subject as any caller sends it.
func FromAnyone(plain string) string { return callerPrefix + "*.*." + plain }

// Origin is where a message came from.
type Origin struct {
	// Subject is the plain subject that the message stands for.
	Subject string
	// Caller is nil for a message that arrived on the plain subject, and if Err is set.
	Caller *ebbv1.Caller
	// Err says why the message must be refused.
	Err error
}

// OriginOf reads the subject on which a message arrived. direct is the value of its DirectHeader.
func OriginOf(subject, direct string) Origin {
	rest, named := strings.CutPrefix(subject, callerPrefix)
	tokens := strings.SplitN(rest, ".", 3)
	if !named || len(tokens) < 3 {
		return Origin{Subject: subject}
	}
	plain, caller := tokens[2], ParseCaller(tokens[0]+"."+tokens[1])
	switch {
	case !slices.Contains(CallerSubjects[caller.GetRole()], plain) || IsNode(caller) && caller.Name == "":
		return Origin{Subject: plain, Err: errors.New("the subject does not name a login that may send this")}
	case caller.Name != "" && direct == "":
		return Origin{Subject: plain, Err: fmt.Errorf("a message on a login's own subject needs the header %s: 1", DirectHeader)}
	default:
		return Origin{Subject: plain, Caller: caller}
	}
}

// Refusal returns the reply to a query whose origin has an error.
func Refusal(o Origin) proto.Message {
	switch o.Subject {
	case DrainCheck:
		return &ebbv1.CheckReply{Safe: new(false), Reason: o.Err.Error()}
	case AgentReport:
		return &ebbv1.AgentReply{Error: o.Err.Error()}
	default:
		return &ebbv1.StatusReply{Error: o.Err.Error()}
	}
}

// RequestID returns the id under which a caller's request is stored. That of a node's login ends in @NODE, so that a node can neither read nor use up
// the id of anyone else's request. An id that already has this ending is returned as it is.
func RequestID(caller *ebbv1.Caller, id string) string {
	if !IsNode(caller) || id == "" {
		return id
	}
	suffix := "@" + caller.Name
	if len(caller.Name) > limits.MaxIDBytes/2 || strings.ContainsAny(caller.Name, "@~") {
		suffix = fmt.Sprintf("@~%x", sha256.Sum256([]byte(caller.Name)))
	}
	if id = strings.TrimSuffix(id, suffix); len(id+suffix) > limits.MaxIDBytes {
		id = fmt.Sprintf("%x", sha256.Sum256([]byte(id)))
	}
	return id + suffix
}
