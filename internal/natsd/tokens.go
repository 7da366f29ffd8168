package natsd

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/nats-io/nats.go"
	"google.golang.org/protobuf/proto"

	"github.com/ebb/ebb/internal/login"
	"github.com/ebb/ebb/internal/wire"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

const (
	// tokenTimeout is the wait for a bridge's answer. It is under the time that ebb's clients give a handshake.
	tokenTimeout = 3500 * time.Millisecond
	// maxTokenLogin is the longest that a connection lasts on one check of its token. The token's pod or allocation may have ended since.
	maxTokenLogin = time.Hour
)

// checkToken asks a bridge which node a token proves, since only a bridge can ask the cluster.
func checkToken(ctx context.Context, nc *nats.Conn, token string) (*ebbv1.Caller, login.Claims, error) {
	claims, err := login.ReadClaims(token)
	if err != nil {
		return nil, claims, fmt.Errorf("its token: %w", err)
	}
	reply, err := askBridge(ctx, nc, token)
	switch {
	case err != nil:
		return nil, claims, fmt.Errorf("no bridge has checked its token (%w); %w", err, errLater)
	case reply.Retry:
		return nil, claims, fmt.Errorf("the bridge could not check its token (%s); %w", reply.Error, errLater)
	case reply.Error != "":
		return nil, claims, fmt.Errorf("its token, which claims to be of %q: %s", claims.Holder(), reply.Error)
	default:
		return &ebbv1.Caller{Role: ebbv1.Role_ROLE_NODE, Name: reply.Node}, claims, login.CheckName(reply.Node)
	}
}

func askBridge(ctx context.Context, nc *nats.Conn, token string) (*ebbv1.TokenReply, error) {
	ctx, cancel := context.WithTimeout(ctx, tokenTimeout)
	defer cancel()
	query, err := proto.Marshal(&ebbv1.TokenQuery{Token: token})
	if err != nil {
		return nil, err
	}
	msg, err := nc.RequestWithContext(ctx, wire.TokenCheck, query)
	if err != nil {
		return nil, err
	}
	reply := &ebbv1.TokenReply{}
	return reply, proto.Unmarshal(msg.Data, reply)
}

// tokenLoginEnd returns the Unix time at which NATS is to end a connection. It is spread out, so that nodes which connected together do not stay in step.
func tokenLoginEnd(claims login.Claims, now time.Time) int64 {
	end := now.Add(maxTokenLogin - rand.N(maxTokenLogin/4)).Unix()
	if claims.Expires != 0 {
		return min(end, claims.Expires)
	}
	return end
}
