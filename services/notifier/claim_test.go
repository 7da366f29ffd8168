package notifier

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/ebb/ebb/internal/core/notifier"
	"github.com/ebb/ebb/internal/store/streams"
	"github.com/ebb/ebb/internal/webhook"
	"github.com/ebb/ebb/internal/wire"
)

func TestAProcessThatWasFrozenDoesNotSendTheNoticeThatItHad(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("the notice was sent") }))
	defer server.Close()
	s := &sender{Target: notifier.Target{Server: webhook.Target{URL: webhook.Value{Text: server.URL}}}}
	lapsed := newClaim(nil, nil, time.Now().Add(-streams.NoticeAckWait))
	defer lapsed.release()
	if err := s.deliver(t.Context(), lapsed, notifier.Event{Subject: wire.DrainStarted}, 0); !errors.Is(err, errClaimLapsed) {
		t.Errorf("got %v", err)
	}
}
