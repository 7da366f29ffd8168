package page

import (
	"net/http"

	"github.com/ebb/ebb/internal/weblogin"
)

const loginPath = "/login"

// operatorLogin lets a viewer change to an operator's login. A browser keeps a Basic login until the server refuses it, and then asks for another
// and uses that for the whole realm. So this route refuses each login whose role may not act, and sends any other back to the page.
type operatorLogin struct {
	logins      *weblogin.Pool
	whyReadOnly WhyReadOnly
}

func (l *operatorLogin) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Cache-Control", "no-store")
	// If NATS cannot check the login, the page says why.
	if session, err := l.logins.Open(r); err == nil {
		defer l.logins.Release(session)
		if cause, otherLoginHelps := l.whyReadOnly(r, session); otherLoginHelps {
			w.Header().Set("WWW-Authenticate", weblogin.Challenge)
			http.Error(w, cause+". Reload to log in as an operator. To use another login, go back to the page and reload that.", http.StatusUnauthorized)
			return
		}
	}
	// http.Redirect would make the path absolute, which leaves out a proxy's prefix.
	w.Header().Set("Location", "./")
	w.WriteHeader(http.StatusSeeOther)
}
