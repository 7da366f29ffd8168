package webhook

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"strconv"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"
)

// A Message is the content of one POST.
type Message struct {
	// ID is the same in every attempt to send the message. It goes in the headers Webhook-Id and Idempotency-Key.
	ID string
	// ContentType is application/json if it is empty.
	ContentType string
	Body        []byte
}

// Post makes one attempt to send m, and follows no redirect. The caller sets the timeout, in ctx.
func (t Target) Post(ctx context.Context, m Message) Reply {
	r, err := t.resolve()
	if err != nil {
		return Reply{Err: err}
	}
	request, err := r.newPost(ctx, m, time.Now())
	if err != nil {
		return Reply{Err: errors.New(r.text(err.Error()))}
	}
	response, err := r.send(request)
	if err != nil {
		return Reply{Err: err}
	}
	defer func() { _ = response.Body.Close() }()
	// The status is the answer, even if the body breaks off.
	body, _ := io.ReadAll(io.LimitReader(response.Body, maxBodyBytes))
	return Reply{Status: response.StatusCode, Text: r.text(string(body)), RetryAfter: retryAfter(response.Header, time.Now())}
}

func (r *resolved) newPost(ctx context.Context, m Message, now time.Time) (*http.Request, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, r.url.String(), bytes.NewReader(m.Body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	if m.ContentType != "" {
		request.Header.Set("Content-Type", m.ContentType)
	}
	request.Header.Set("Idempotency-Key", m.ID)
	request.Header.Set(standardwebhooks.HeaderWebhookID, m.ID)
	request.Header.Set(standardwebhooks.HeaderWebhookTimestamp, strconv.FormatInt(now.Unix(), 10))
	if r.signer == nil {
		return request, nil
	}
	signature, err := r.signer.Sign(m.ID, now, m.Body)
	request.Header.Set(standardwebhooks.HeaderWebhookSignature, signature)
	return request, err
}
