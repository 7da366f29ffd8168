package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/spf13/cobra"

	"github.com/ebb/ebb/internal/driver"
	"github.com/ebb/ebb/internal/natsd"
	"github.com/ebb/ebb/internal/retry"
	"github.com/ebb/ebb/services/bridge"
)

// A drain or a roll with --cluster is the host of an ebb. Other commands with the same --data are its guests: they use that ebb as they would a
// deployed one, so that a second terminal can watch, pause and cancel.

// guestWait is how long a host that has finished waits for its guests, which may be about to read its last state.
const guestWait = 5 * time.Second

// startLocal starts the embedded NATS server. If another command has the data directory and takes guests, it makes this command a guest instead.
func (t *target) startLocal(cmd *cobra.Command, s *stack) (err error) {
	if err := refuseWith(cmd, "--cluster, which runs an ebb of its own", natsFlagNames...); err != nil {
		return err
	}
	if s.cluster, err = t.open(); err != nil {
		return err
	}
	s.cluster = bridge.Cluster(driver.Link(s.cluster).WithFocus(t.focus))
	dir, err := dataDir(cmp.Or(t.scratch, t.data), t.kind, s.cluster.Address())
	if err != nil {
		return err
	}
	if s.server, err = natsd.Start(natsd.Config{Dir: dir, Guests: t.hosts}, s.log); err == nil {
		s.dir = dir
		s.policy, err = t.localPolicy(cmd, dir)
		return err
	} else if !errors.Is(err, natsd.ErrInUse) {
		return err
	}
	if s.hostURL = natsd.GuestURL(dir); s.hostURL != "" && !t.hosts {
		return nil
	} else if s.hostURL != "" {
		return exitf(exitFailed, "%v; let that command finish or interrupt it, and follow it meanwhile with 'ebb wait ID'", err)
	}
	remedy := "give its address with --nats"
	if cmd.Flags().Changed("cluster") {
		remedy = "leave out --cluster, and give --nats unless it listens on " + defaultListen
	}
	return fmt.Errorf("%w; if that is 'ebb serve', %s. If it is a command, let it finish or interrupt it", err, remedy)
}

// endWithHost ends a guest's command when its host has gone.
func endWithHost(nc *nats.Conn, end context.CancelCauseFunc) {
	nc.SetDisconnectErrHandler(func(*nats.Conn, error) {
		end(exitf(exitNoAnswer, "the command that ran ebb for this --data has ended"))
	})
}

// awaitGuests lets the guests of a host finish.
func (s *stack) awaitGuests(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, guestWait)
	defer cancel()
	for s.server.HasGuests() && retry.Sleep(ctx, pollInterval/10) { //nolint:revive // The condition does the waiting.
	}
}
