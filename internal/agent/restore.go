package agent

import (
	"context"
	"errors"

	"github.com/ebb/ebb/internal/retry"
	"github.com/ebb/ebb/pkg/client"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// restore ends the self-drain of the machine's last shutdown. It does not first ask whether there was one, since the coordinator
// may not have read that request yet. The boot id makes the restore do nothing if there was none.
func (s *shell) restore(ctx context.Context) {
	select {
	case <-s.identified:
	case <-ctx.Done():
		return
	}
	r := &ebbv1.RestoreRequest{Nodes: []string{s.node.Id}, StartingUp: true, BootId: s.BootID}
	for ; ctx.Err() == nil; retry.Sleep(ctx, longestRetry) {
		answer, err := s.sendRestore(ctx, r)
		if err == nil {
			s.Log.Info().Strs("detail", answer.Warnings).Msg("asked ebb to end any drain of the last shutdown")
			return
		} else if ctx.Err() == nil {
			s.Log.Warn().Err(err).Msg("the node may still be cordoned for its last shutdown")
		}
		if _, rejected := errors.AsType[*client.RejectedError](err); rejected {
			return
		}
	}
}

func (s *shell) sendRestore(ctx context.Context, r *ebbv1.RestoreRequest) (*ebbv1.Accepted, error) {
	ebb, err := client.New(ctx, s.NATS)
	if err != nil {
		return nil, err
	}
	return ebb.Restore(ctx, r)
}
