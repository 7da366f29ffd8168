package store

import (
	"context"
	"fmt"

	"google.golang.org/protobuf/proto"

	"github.com/ebb/ebb/internal/lease"
)

const (
	// messageOverhead is more than a stored message takes besides its subject and body.
	messageOverhead = 256
	// spareSpace is for what others store between the check and the commit.
	spareSpace = 4 << 20
)

// checkSpace refuses a batch that could reach the account's storage limit. On a stream with one replica, NATS checks that limit for each message as
// it stores the batch, and keeps the messages that fitted. That could store a drain's end without its event. An account that had no limit at the
// session's first commit is not asked again.
func (c *Committer) checkSpace(ctx context.Context, b lease.Batch) error {
	if c.unlimited {
		return nil
	}
	account, err := c.JS.AccountInfo(ctx)
	if err != nil {
		return fmt.Errorf("read the account's limits: %w", err)
	}
	tier, tiered := account.Tiers["R1"]
	if !tiered {
		tier = account.Tier
	}
	if c.unlimited = tier.Limits.MaxStore <= 0; c.unlimited {
		return nil
	}
	size := spareSpace
	for _, m := range b.Messages {
		size += len(m.Subject) + proto.Size(m.Body) + messageOverhead
	}
	if int64(tier.Store)+int64(size) > tier.Limits.MaxStore {
		return fmt.Errorf("the NATS account is too near its limit of %d bytes of storage", tier.Limits.MaxStore)
	}
	return nil
}
