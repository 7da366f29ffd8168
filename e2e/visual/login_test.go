//go:build browser

package visual

import (
	"context"
	"sync"

	"github.com/chromedp/cdproto/fetch"
	"github.com/chromedp/chromedp"

	"github.com/ebb/ebb/internal/testenv"
)

// login returns a role's name with the password of the role passwordOf.
func (s *stack) login(role, passwordOf string) *fetch.AuthChallengeResponse {
	return &fetch.AuthChallengeResponse{Response: fetch.AuthChallengeResponseResponseProvideCredentials, Username: role, Password: s.Password(passwordOf)}
}

// TypeLogins answers the browser's next questions for a login, in order.
func (b *browser) TypeLogins(logins ...*fetch.AuthChallengeResponse) {
	b.tb.Helper()
	ctx, cancel := context.WithCancel(b.Tab)
	requests, questions := chromedp.Events(ctx, fetch.RequestPaused), chromedp.Events(ctx, fetch.AuthRequired)
	var answering sync.WaitGroup
	b.tb.Cleanup(func() {
		cancel()
		answering.Wait()
	})
	// Chromium passes on its questions only if it also holds each request. A call fails if the page has given up on the request.
	answering.Go(func() {
		for request, err := range requests {
			if err == nil {
				_, _ = chromedp.Call(ctx, fetch.ContinueRequest, fetch.ContinueRequestParams{RequestID: request.RequestID})
			}
		}
	})
	answering.Go(func() {
		for question, err := range questions {
			if err == nil && len(logins) > 0 {
				_, _ = chromedp.Call(ctx, fetch.ContinueWithAuth, fetch.ContinueWithAuthParams{RequestID: question.RequestID, AuthChallengeResponse: logins[0]})
				logins = logins[1:]
			}
		}
	})
	_, err := chromedp.Call(b.Tab, fetch.Enable, fetch.EnableParams{HandleAuthRequests: new(true)})
	testenv.Check(b.tb, err)
}
