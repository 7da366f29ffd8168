package page

import (
	"encoding/json"
	"fmt"
	"net/http"
	"time"

	"github.com/ebb/ebb/internal/weblogin"
)

const overviewPath = "/overview"

// poll answers the page's script, which asks once a second. The script keeps no stream open,
// because a browser allows only six connections to one server, for all of its tabs together.
type poll struct {
	logins      *weblogin.Pool
	answers     *answers
	whyReadOnly WhyReadOnly
}

func (p *poll) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	overview, why, otherLoginHelps := p.answer(r)
	readOnly, _ := json.Marshal(why)
	_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(10 * interval))
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Cache-Control", "no-store")
	_, _ = fmt.Fprintf(w, `{"readOnly":%s,"otherLoginHelps":%t,"overview":%s}`, readOnly, otherLoginHelps, overview)
}

func (p *poll) answer(r *http.Request) (overview []byte, whyReadOnly string, otherLoginHelps bool) {
	session, err := p.logins.Open(r)
	if err != nil {
		return problem(err), "", false
	}
	defer p.logins.Release(session)
	whyReadOnly, otherLoginHelps = p.whyReadOnly(r, session)
	return p.answers.latest(query{session, viewFrom(r.URL.Query())}), whyReadOnly, otherLoginHelps
}
