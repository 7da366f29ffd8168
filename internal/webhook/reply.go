package webhook

import (
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/ebb/ebb/internal/words"
)

const (
	// MaxTextBytes is about the most that is kept of a reply's text.
	MaxTextBytes = 512
	// maxBodyBytes is how much of a body is read. It is far more than is kept, so that a secret is hidden before the text is cut.
	maxBodyBytes = 64 << 10
	// MaxRetryAfter is the longest wait that a server can ask for.
	MaxRetryAfter = time.Hour
)

// A Reply is the result of one attempt.
type Reply struct {
	// Err is why there was no answer. The other fields are then empty.
	Err    error
	Status int
	// Text is the start of the body, as one line of printable text.
	Text string
	// RetryAfter is how long the server asked the caller to wait, or 0.
	RetryAfter time.Duration
}

// An Outcome is what a reply means.
type Outcome int

// The outcomes of an attempt.
const (
	// AskAgain is for 429, 5xx or no answer. A secret that cannot be read counts as no answer.
	AskAgain Outcome = iota
	// Done is for 2xx.
	Done
	// Refused is for any other status, including a redirect.
	Refused
)

// Outcome says what the reply means.
func (r Reply) Outcome() Outcome {
	switch {
	case r.Err != nil || r.Status == http.StatusTooManyRequests || r.Status/100 == 5:
		return AskAgain
	case r.Status/100 == 2:
		return Done
	}
	return Refused
}

// String describes the reply in one line, such as "503 Service Unavailable: the replica is behind".
func (r Reply) String() string {
	if r.Err != nil {
		return r.Err.Error()
	}
	status := strings.TrimSpace(fmt.Sprintf("%d %s", r.Status, http.StatusText(r.Status)))
	if r.Status/100 == 3 {
		status += " (ebb follows no redirects)"
	}
	if r.Text == "" {
		return status
	}
	return status + ": " + r.Text
}

// Text prepares text from the target's server to be shown, as [Target.Post] does for a reply.
func (t Target) Text(text string) string {
	r, _ := t.resolve()
	if r == nil {
		r = &resolved{}
	}
	return r.text(text)
}

func (r *resolved) text(text string) string {
	return words.Clip(words.Printable(strings.Join(strings.Fields(r.secrets.hide(text)), " ")), MaxTextBytes)
}

// retryAfter reads a number of seconds or a date. A date is compared with the server's own clock, if the reply shows it.
func retryAfter(header http.Header, now time.Time) time.Duration {
	value := header.Get("Retry-After")
	if seconds, err := strconv.ParseUint(value, 10, 32); err == nil || errors.Is(err, strconv.ErrRange) {
		return min(time.Duration(seconds)*time.Second, MaxRetryAfter)
	}
	at, err := http.ParseTime(value)
	if err != nil {
		return 0
	}
	if date, err := http.ParseTime(header.Get("Date")); err == nil {
		now = date
	}
	return min(max(at.Sub(now), 0), MaxRetryAfter)
}
