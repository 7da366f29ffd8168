package api

import (
	"net/http"

	"github.com/ebb/ebb/internal/weblogin"
	"github.com/ebb/ebb/internal/wire"
	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

const offCause = "the HTTP API is off; 'ebb serve --api' turns it on"

// WhyReadOnly says why the API would refuse a caller's pause, resume, cancel and restore, or returns "", and whether the cause is the role. It is only advice for the page:
// NATS decides, and it alone knows the rights of a user that is not one of ebb's roles.
func WhyReadOnly(r *http.Request, session *weblogin.Session) (cause string, otherLoginHelps bool) {
	if err := checkLoopback(r); err != nil && !session.NATS.AuthRequired() {
		return err.Error(), false
	}
	role := session.Caller.GetRole()
	if session.Caller == nil {
		role, _ = wire.ParseRole(session.NATS.Opts.User)
	}
	if role == ebbv1.Role_ROLE_UNSPECIFIED || role == ebbv1.Role_ROLE_OPERATOR {
		return "", false
	}
	return "this login has the role " + words.Enum(role) + ", and only an operator may pause, resume, cancel and restore", true
}

// WhyOff stands in for WhyReadOnly where Off stands in for Handler.
func WhyOff(*http.Request, *weblogin.Session) (cause string, otherLoginHelps bool) {
	return offCause, false
}
