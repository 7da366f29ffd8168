package streams_test

import (
	"context"
	"testing"
	"time"

	"github.com/ebb/ebb/internal/store/streams"
	"github.com/ebb/ebb/internal/wire"
)

func TestAClosedReaderLeavesNoConsumerInARolesAccount(t *testing.T) {
	login := serve(t, releasedAccounts, "")
	open(t, login("ebb"))
	js := login("observer")
	reader, err := streams.Read(t.Context(), js, wire.Events, 0)
	must(t, err)
	// NATS would remove the consumer by itself after 30s.
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
	defer cancel()
	consumers := func() int {
		info, err := streams.Info(ctx, js, wire.Events)
		must(t, err)
		return info.State.Consumers
	}
	before := consumers()
	reader.Close()
	for tick := time.Tick(10 * time.Millisecond); consumers() >= before; {
		<-tick
	}
}
