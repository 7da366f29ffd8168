package natsd

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"sync"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nkeys"
	"github.com/rs/zerolog"

	"github.com/ebb/ebb/internal/login"
	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// issuedKeys checks the logins that 'ebb credentials' has issued, and disconnects those that it has revoked.
type issuedKeys struct {
	dir login.Dir
	log zerolog.Logger

	mu sync.Mutex
	// connected has the login of each client that was admitted, by the server's id for the client.
	connected map[uint64]login.Login
}

var errUnknownKey = errors.New("its key was revoked, or was not issued for this server")

// admit returns the login whose key has signed the server's challenge. key is empty if the client did not send it.
func (k *issuedKeys) admit(client uint64, key, nonce, signatureText string) (l login.Login, err error) {
	signature, err := base64.RawURLEncoding.DecodeString(signatureText)
	if err != nil {
		signature, _ = base64.StdEncoding.DecodeString(signatureText)
	}
	signedBy := func(key string) bool {
		public, err := nkeys.FromPublicKey(key)
		return err == nil && nonce != "" && public.Verify([]byte(nonce), signature) == nil
	}
	if key == "" {
		l, err = k.search(signedBy)
	} else if l, err = k.dir.Find(key); err == nil && !signedBy(key) {
		return l, errors.New("its signature is not that of its key")
	}
	switch {
	case errors.Is(err, fs.ErrNotExist) && key == "":
		return l, fmt.Errorf("%w, or it is a node's and the client did not send it", errUnknownKey)
	case errors.Is(err, fs.ErrNotExist):
		return l, errUnknownKey
	case errors.Is(err, login.ErrDamaged) || errors.Is(err, fs.ErrPermission):
		return l, err
	case err != nil:
		return l, fmt.Errorf("%w; %w", err, errLater)
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	k.connected[client] = l
	return l, nil
}

// search finds the signer for a client that has sent a JWT in place of its key, since NATS discards the JWT.
// It leaves out the nodes' keys, of which there may be too many to try.
func (k *issuedKeys) search(signedBy func(key string) bool) (login.Login, error) {
	ids, err := k.dir.IDs()
	if err != nil {
		return login.Login{}, err
	}
	for _, id := range ids {
		if id.Role != ebbv1.Role_ROLE_NODE && signedBy(id.Key) {
			return k.dir.Read(id)
		}
	}
	return login.Login{}, fs.ErrNotExist
}

// watch disconnects the clients whose logins are revoked, until ctx ends.
func (k *issuedKeys) watch(ctx context.Context, s *server.Server) {
	for tick := time.Tick(checkInterval); ; {
		select {
		case <-tick:
			k.disconnectRevoked(s)
		case <-ctx.Done():
			return
		}
	}
}

func (k *issuedKeys) disconnectRevoked(s *server.Server) {
	// The clients are listed before the directory is, so that a login which is issued in between does not look revoked.
	k.mu.Lock()
	maps.DeleteFunc(k.connected, func(client uint64, _ login.Login) bool { return s.GetClient(client) == nil })
	connected := maps.Clone(k.connected)
	k.mu.Unlock()
	if len(connected) == 0 {
		return
	}
	ids, err := k.dir.IDs()
	if err != nil {
		k.log.Warn().Err(err).Msg("could not look for revoked logins")
		return
	}
	valid := make(map[login.ID]bool, len(ids))
	for _, id := range ids {
		valid[id] = true
	}
	for client, l := range connected {
		if !valid[l.ID] && s.DisconnectClientByID(client) == nil {
			k.log.Info().Str("role", words.Enum(l.Role)).Str("name", l.Name).Msg("disconnected a login that was revoked")
		}
	}
}
