package bus

import (
	"fmt"

	"github.com/nats-io/nats.go"

	"github.com/ebb/ebb/internal/login"
	"github.com/ebb/ebb/internal/wire"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// Credentials logs in with a NATS credentials file. A node's file from 'ebb credentials add' needs this option.
// Any other file also works with [nats.UserCredentials].
func Credentials(path string) nats.Option { return login.WithFile(path) }

// TokenFile logs in as the node that a workload's token proves: a Kubernetes service-account token or a Nomad workload identity,
// with the audience "ebb". The file is read again for each connection, since the cluster replaces it.
func TokenFile(path string) nats.Option { return login.WithTokenFile(path) }

// Caller returns who NATS has verified the connection to be. It is nil unless the login is from 'ebb credentials add', or is a token.
func (b *Bus) Caller() *ebbv1.Caller { return b.caller }

var errNoEvents = fmt.Errorf("a node's login cannot read events: %w", nats.ErrPermissionViolation)

// message addresses data to the subject that this login has to use.
func (b *Bus) message(subject Subject, data []byte) *nats.Msg {
	msg := &nats.Msg{Subject: wire.From(b.caller, string(subject)), Data: data}
	if b.caller != nil {
		msg.Header = nats.Header{wire.DirectHeader: {"1"}}
	}
	return msg
}
