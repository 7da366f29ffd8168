package cli

import (
	"context"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/proto"

	"github.com/ebb/ebb/internal/explain"
	"github.com/ebb/ebb/internal/rules"
	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// notForUpdate are the flags of a roll that say nothing of how one node is drained.
var notForUpdate = []string{
	"all", "selector", "concurrency", "spacing", "one-at-a-time-by", "max-failures", "return-timeout", "no-steering", "cordon-first", "hold-until",
	"retries", "retry-failed", "step-timeout", "step-time", "show-output", "message", "meta", "requested-by", "detach", "dry-run", "json", "format",
}

// update changes the drains that a roll has under way on some nodes. It runs no step, so it works beside the roll's own command.
func (f *rollFlags) update(cmd *cobra.Command, nodes []string) error {
	rollID := f.r.Id
	if rollID == "" || len(nodes) == 0 {
		return exitf(exitUsage, "--update needs the --id of a roll, and the nodes that it is draining; to change all of its drains, run the roll's own command with the new flags")
	}
	if err := refuseWith(cmd, "--update, which changes only how the nodes are drained", notForUpdate...); err != nil {
		return err
	}
	drain, err := f.options(cmd, nodes)
	if err != nil {
		return err
	}
	r := &ebbv1.RollRequest{Id: newRequestID(), UpdateOf: rollID, Drain: rules.DrainOptions(drain)}
	r.Drain.Nodes, r.Drain.Update = nodes, false
	if err := checked(r, rules.CheckRollRequest(r, explain.FlagName)); err != nil {
		return err
	}
	if f.timeout == 0 {
		f.timeout = requestTimeout
	}
	return f.use(cmd, func(ctx context.Context, c *connection) error {
		if err := c.local.syncMirror(ctx, bridgeProcess, coordinatorProcess); err != nil {
			return err
		}
		answer, err := submit(ctx, c, c.ebb.Roll, r, nil)
		for _, n := range answer.GetNodes() {
			c.result("%s: its drain in the roll %s is updated", n.Node.Name, words.Printable(rollID))
		}
		if err == nil && c.local != nil {
			c.note("the roll's own command is not running, so no work moves until you run it again")
		}
		return err
	})
}

// adoptOptions gives a roll that carries on the drain flags of this run of its command, if those have changed.
func (c *connection) adoptOptions(ctx context.Context, r *ebbv1.RollRequest) error {
	stored, err := c.rollStatus(ctx, r.Id)
	if err != nil {
		return err
	}
	over := stored.Roll.State == ebbv1.RollState_ROLL_STATE_COMPLETE || stored.Roll.State == ebbv1.RollState_ROLL_STATE_CANCELLED
	if over || proto.Equal(stored.Options, rules.DrainOptions(rules.RollDrain(r))) {
		return nil
	}
	if _, err := submit(ctx, c, c.ebb.Roll, &ebbv1.RollRequest{Id: newRequestID(), UpdateOf: r.Id, Drain: rules.DrainOptions(r.Drain)}, nil); err != nil {
		return err
	}
	c.note("roll %s: the flags for its drains have changed, and apply from now on", r.Id)
	return nil
}
