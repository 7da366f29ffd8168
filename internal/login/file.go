package login

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nkeys"

	"github.com/ebb/ebb/internal/wire"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// An issued file is a standard NATS credentials file: a JWT and a private key. Only the key proves anything, because a server that is not in operator
// mode discards the JWT. The JWT tells clients and people whose file it is.

// issuedTag marks the JWT of a file that ebb has issued.
const issuedTag = "ebb-login"

// newFile returns the content of a new credentials file, and its public key.
func newFile(caller *ebbv1.Caller) (content []byte, key string, err error) {
	user, userErr := nkeys.CreateUser()
	signer, signerErr := nkeys.CreateAccount()
	if err := errors.Join(userErr, signerErr); err != nil {
		return nil, "", err
	}
	key, keyErr := user.PublicKey()
	seed, seedErr := user.Seed()
	if err := errors.Join(keyErr, seedErr); err != nil {
		return nil, "", err
	}
	claims := jwt.NewUserClaims(key)
	claims.Name, claims.Tags = wire.CallerTokens(caller), jwt.TagList{issuedTag}
	text, err := claims.Encode(signer)
	if err != nil {
		return nil, "", err
	}
	content, err = jwt.FormatUserConfig(text, seed)
	return content, key, err
}

// issuedTo returns who a JWT says that it was issued to, or nil if ebb did not issue it.
func issuedTo(text string) *ebbv1.Caller {
	if claims, err := jwt.DecodeUserClaims(text); err == nil && claims.Tags.Contains(issuedTag) {
		return wire.ParseCaller(claims.Name)
	}
	return nil
}

// HolderOf returns who a credentials file says that it was issued to. It returns nil if ebb did not issue it, or if it cannot be read.
func HolderOf(path string) *ebbv1.Caller {
	content, _ := os.ReadFile(path)
	text, _ := jwt.ParseDecoratedJWT(content)
	return issuedTo(text)
}

// WithFile logs in with a credentials file. For one that ebb has issued, it sends the public key, so that the server need not search for it.
func WithFile(path string) nats.Option {
	return func(o *nats.Options) error {
		withKey, err := nats.NkeyOptionFromSeed(path)
		if err == nil && HolderOf(path) == nil {
			return nats.UserCredentials(path)(o)
		} else if err == nil {
			err = withKey(o)
		}
		if err != nil {
			return fmt.Errorf("%s is not a whole credentials file: %w", path, err)
		}
		o.InboxPrefix, o.CustomReconnectDelayCB = Inbox(o.Nkey), reconnectDelay
		return nil
	}
}

// WithSeed logs in with the private key of a credentials file. text is the file's JWT, which only a file that ebb has not issued needs.
// Its error does not quote the key.
func WithSeed(text, seed string) (nats.Option, error) {
	pair, err := nkeys.FromSeed([]byte(seed))
	if err != nil || !strings.HasPrefix(seed, "SU") {
		return nil, errors.New("it is not the private key of a credentials file")
	}
	if _, err := jwt.DecodeUserClaims(text); err == nil && issuedTo(text) == nil {
		return nats.UserJWTAndSeed(text, seed), nil
	}
	key, err := pair.PublicKey()
	return func(o *nats.Options) error {
		o.InboxPrefix = Inbox(key)
		return nats.Nkey(key, pair.Sign)(o)
	}, err
}
