package weblogin

import (
	"net/http"
	"net/netip"
	"strings"

	"github.com/nats-io/nats.go"

	"github.com/ebb/ebb/internal/login"
)

// maxPasswordBytes leaves space for the rest of a client's first line, which NATS limits to 4096 bytes.
const maxPasswordBytes = 512

// credentials are the login in a request's Authorization header.
type credentials struct {
	// text is the same for two requests only if they have the same login. It is secret.
	text   string
	option nats.Option
}

// credentialsOf reads a request's login. It refuses what cannot be a login, because NATS would log a secret that is sent as a user's name.
func credentialsOf(r *http.Request) (credentials, error) {
	scheme, secret, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	user, password, basic := r.BasicAuth()
	switch {
	case basic:
		secret = password
	case strings.EqualFold(scheme, "Bearer"):
		secret = strings.TrimSpace(secret)
	case scheme == "":
		return credentials{}, refusef("a login is needed: give a NATS user and its password, such as observer with the one that 'ebb password observer' prints, the private key of a credentials file, or a token")
	default:
		return credentials{}, refusef("the Authorization header is neither Basic with USER:PASSWORD in base64, nor Bearer")
	}
	if option, err := login.WithSeed(user, secret); err == nil {
		// A client must not get new limits by changing a name that NATS never sees.
		if !strings.HasPrefix(user, "eyJ") {
			user = ""
		}
		return credentials{"key " + user + ":" + secret, option}, nil
	}
	if !basic {
		option, err := login.WithToken(secret)
		if err != nil {
			return credentials{}, refusef("the bearer token is not the private key of a credentials file, and as a workload's token %v", err)
		}
		return credentials{"token " + secret, option}, nil
	}
	if _, err := login.WithSeed("", user); err == nil {
		return credentials{}, refusef("the private key of a credentials file goes in the password, and not in the user's name")
	}
	if user == "" || password == "" || len(user)+len(password) > maxPasswordBytes {
		return credentials{}, refusef("a login needs both a user and a password, of at most %d bytes together", maxPasswordBytes)
	}
	return credentials{"password " + user + ":" + password, nats.UserInfo(user, password)}, nil
}

// sourceOf returns the address that a request came from, or for IPv6 its /64, since one machine can have all of that.
// It ignores the headers of proxies, which any client can send.
func sourceOf(r *http.Request) netip.Prefix {
	remote, _ := netip.ParseAddrPort(r.RemoteAddr)
	address := remote.Addr().Unmap()
	source, _ := address.Prefix(min(address.BitLen(), 64))
	return source
}
