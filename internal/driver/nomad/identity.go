package nomad

import (
	"context"
	"errors"
	"net/url"
	"sync"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
	"github.com/hashicorp/nomad/api"

	"github.com/ebb/ebb/internal/driver"
)

const (
	// keysLife is how long Nomad's signing keys are trusted without reading them again.
	keysLife = 5 * time.Minute
	// keysPause is the least time between two reads of the keys. Any client can send a token with an unknown key.
	keysPause = time.Second
)

var _ driver.Identifier = (*Driver)(nil)

// Verifier implements driver.Identifier. A workload identity names its allocation and not its node, so the verifier reads the allocation.
func (d *Driver) Verifier(job driver.Workload) (driver.TokenVerifier, error) {
	return (&identityVerifier{client: d.client, job: job}).verify, nil
}

type identityVerifier struct {
	client *client
	job    driver.Workload

	mu     sync.Mutex
	keys   jose.JSONWebKeySet
	readAt time.Time
}

type identityClaims struct {
	jwt.Claims
	Namespace string `json:"nomad_namespace"`
	Job       string `json:"nomad_job_id"`
	Alloc     string `json:"nomad_allocation_id"`
}

func (v *identityVerifier) verify(ctx context.Context, token string) (string, error) {
	claims, err := v.signedClaims(ctx, token)
	if err != nil {
		return "", err
	}
	switch holder := (driver.Workload{Namespace: claims.Namespace, Name: claims.Job}); {
	case !claims.Audience.Contains(driver.TokenAudience):
		return "", driver.BadToken("it does not have the audience %s", driver.TokenAudience)
	case claims.Validate(jwt.Expected{}) != nil:
		return "", driver.BadToken("it has expired, or is not valid yet")
	case holder != v.job:
		return "", driver.BadToken("it belongs to the job %s, and not to %s", holder, v.job)
	}
	var alloc struct{ NodeID, ClientStatus string }
	switch err := v.read(ctx, "/v1/allocation/"+url.PathEscape(claims.Alloc), &alloc); {
	case errors.Is(err, errNotFound):
		return "", driver.BadToken("its allocation no longer exists")
	case err != nil:
		return "", err
	case (&api.Allocation{ClientStatus: alloc.ClientStatus}).ClientTerminalStatus():
		return "", driver.BadToken("its allocation is %s", alloc.ClientStatus)
	default:
		return alloc.NodeID, nil
	}
}

// signedClaims returns the claims of a token that Nomad has signed.
func (v *identityVerifier) signedClaims(ctx context.Context, token string) (claims identityClaims, err error) {
	parsed, err := jwt.ParseSigned(token, []jose.SignatureAlgorithm{jose.RS256, jose.EdDSA})
	if err != nil {
		return claims, driver.BadToken("it is not a Nomad workload identity")
	}
	key, err := v.key(ctx, parsed.Headers[0].KeyID)
	if err == nil && parsed.Claims(key, &claims) != nil {
		err = driver.BadToken("Nomad did not sign it")
	}
	return claims, err
}

func (v *identityVerifier) key(ctx context.Context, id string) (jose.JSONWebKey, error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	age, known := time.Since(v.readAt), len(v.keys.Key(id)) > 0
	if !known && age < keysPause {
		return jose.JSONWebKey{}, errors.New("its key is not among those that Nomad had a moment ago")
	} else if !known || age > keysLife {
		var keys jose.JSONWebKeySet
		if err := v.read(ctx, "/.well-known/jwks.json", &keys); err != nil {
			return jose.JSONWebKey{}, err
		}
		v.keys, v.readAt = keys, time.Now()
	}
	if keys := v.keys.Key(id); len(keys) > 0 {
		return keys[0], nil
	}
	return jose.JSONWebKey{}, driver.BadToken("this Nomad cluster does not have the key that signed it")
}

// read is client.read without the rate limiter.
func (v *identityVerifier) read(ctx context.Context, path string, out any) error {
	options := &api.QueryOptions{AuthToken: v.client.secret.get(), Namespace: v.job.Namespace}
	_, err := v.client.api.Raw().Query(path, out, options.WithContext(ctx))
	return v.client.explain("read "+path, err)
}
