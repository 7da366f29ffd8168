package explain

import (
	"strconv"
	"strings"

	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// Caller names a login: "operator alice", "node client1", or only the role for a shared login. It returns "" for nil.
func Caller(caller *ebbv1.Caller) string {
	if caller == nil {
		return ""
	}
	return strings.TrimSpace(words.Enum(caller.GetRole()) + " " + caller.GetName())
}

// Login returns " (login: operator alice)", or "" if there is no verified caller.
func Login(caller *ebbv1.Caller) string {
	if caller == nil {
		return ""
	}
	return " (login: " + Caller(caller) + ")"
}

// By says who has asked: " by alice@laptop (login: operator alice)". The first name is whatever the caller typed.
// It is quoted if it could pass for a login.
func By(requestedBy string, caller *ebbv1.Caller) string {
	if requestedBy == "" {
		return Login(caller)
	} else if strings.Contains(requestedBy, ":") && strings.Contains(requestedBy, "(") {
		requestedBy = strconv.Quote(requestedBy)
	}
	return " by " + requestedBy + Login(caller)
}
