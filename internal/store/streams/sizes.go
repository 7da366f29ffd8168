package streams

import (
	"context"
	"errors"
	"fmt"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/ebb/ebb/internal/wire"
)

// maxBytesRequired is JetStream's error code for a stream that has no size limit, in an account that requires one.
const maxBytesRequired jetstream.ErrorCode = 10113

// sizes has each stream's limit in an account that requires limits, and has the space for all of these.
var sizes = map[wire.Stream]int64{
	wire.Requests: 256 << 20, wire.Allocs: 64 << 20, wire.Nodes: 64 << 20, wire.Mirror: 1 << 30, wire.Log: 2 << 30, wire.Events: 512 << 20,
}

// roleCopyBytes is the limit of EBB_EVENTS in a role's account that requires one. ebb cannot read the limits of that account.
const roleCopyBytes = 128 << 20

func needsMaxBytes(err error) bool {
	refusal, ok := errors.AsType[*jetstream.APIError](err)
	return ok && refusal.ErrorCode == maxBytesRequired
}

// create creates one of ebb's streams, with a size limit if the account requires one.
func create(ctx context.Context, js jetstream.JetStream, config jetstream.StreamConfig) error {
	account, err := js.AccountInfo(ctx)
	if err != nil {
		return fmt.Errorf("read the account's limits: %w", err)
	}
	// An account without tiers reserves a stream's size once for each replica.
	copies := max(config.Replicas, 1)
	limits := account.Limits
	if tier, tiered := account.Tiers[fmt.Sprint("R", copies)]; tiered {
		limits, copies = tier.Limits, 1
	}
	if limits.MaxBytesRequired {
		config.MaxBytes = sizeWithin(wire.Stream(config.Name), limits.MaxStore/int64(copies))
	}
	if limits.StoreMaxStreamBytes > 0 {
		config.MaxBytes = min(config.MaxBytes, limits.StoreMaxStreamBytes)
	}
	_, err = js.CreateStream(ctx, config)
	return err
}

// sizeWithin returns a stream's limit, reduced in proportion if all streams together would exceed space. A space of 0 or less is unlimited.
func sizeWithin(stream wire.Stream, space int64) int64 {
	var total int64
	for _, size := range sizes {
		total += size
	}
	if space <= 0 || space >= total {
		return sizes[stream]
	}
	return space / (total >> 20) * (sizes[stream] >> 20)
}
