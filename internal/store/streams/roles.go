package streams

import (
	"context"
	"errors"
	"fmt"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/ebb/ebb/internal/wire"
)

// Roles lists the users for other services. Each may do more than the one before it.
var Roles = []string{"observer", "requester", "operator"}

// OpenRoles sets up the copy of the events in each role's account, where the server has those accounts.
// The subjects by which the accounts reach each other are in natsd's accounts.conf.
func OpenRoles(ctx context.Context, nc *nats.Conn, replicas int) error {
	for _, role := range Roles {
		js, err := jetstream.NewWithAPIPrefix(nc, "ebb.role."+role)
		if err != nil {
			return err
		}
		// No client may name a subject under $JS as its reply subject.
		config := eventsConfig(&jetstream.ExternalStream{APIPrefix: "$JS.EBB.API", DeliverPrefix: "$JS.EBB.COPY." + role})
		config.Replicas = replicas
		_, err = retry(ctx, createInterval, func(ctx context.Context) (jetstream.Stream, error) {
			stream, err := js.CreateStream(ctx, config)
			if errors.Is(err, jetstream.ErrStreamNameAlreadyInUse) && replicas != 0 {
				return js.UpdateStream(ctx, config)
			}
			return stream, err
		})
		if err != nil && !errors.Is(err, nats.ErrNoResponders) && !errors.Is(err, jetstream.ErrStreamNameAlreadyInUse) {
			return fmt.Errorf("set up stream %s for the %s: %w", wire.Events, role, err)
		}
	}
	return nil
}
