package natsd

import (
	"github.com/nats-io/jwt/v2"

	"github.com/ebb/ebb/internal/login"
	"github.com/ebb/ebb/internal/wire"
	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

const (
	nodeAccount = "EBB_NODE"
	// These limits are far above what a node needs for its own requests.
	maxNodePayload       = 64 << 10
	maxNodeSubscriptions = 32
)

// grant returns the account and the permissions of a verified caller. key is the one that NATS has made for the connection.
// A named login may do what its role's shared user may, but under its own name.
func (c *callout) grant(key string, caller *ebbv1.Caller, holder string) *jwt.UserClaims {
	user := jwt.NewUserClaims(key)
	user.Name, user.AllowedConnectionTypes = wire.CallerTokens(caller), jwt.StringList{jwt.ConnectionTypeStandard, jwt.ConnectionTypeInProcess}
	subjects := wire.CallerSubjects[caller.Role]
	if wire.IsNode(caller) {
		user.Audience, user.NatsLimits.Payload, user.Subs = nodeAccount, maxNodePayload, maxNodeSubscriptions
		user.Pub.Allow.Add("ebb.trouble.*")
		user.Sub.Allow.Add(login.Inbox(holder) + ".>")
	} else {
		shared := c.shared[words.Enum(caller.Role)]
		user.Audience, subjects = shared.Account.Name, shared.Permissions.Publish.Allow
		user.Sub.Deny.Add(shared.Permissions.Subscribe.Deny...)
	}
	user.Pub.Allow.Add(login.UserInfoSubject)
	for _, subject := range subjects {
		user.Pub.Allow.Add(wire.From(caller, subject))
	}
	return user
}
