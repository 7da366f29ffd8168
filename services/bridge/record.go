package bridge

import (
	"context"
	"errors"
	"os"
	"time"

	"github.com/ebb/ebb/internal/core/bridge"
	"github.com/ebb/ebb/internal/core/deployed"
	"github.com/ebb/ebb/internal/driver"
	"github.com/ebb/ebb/internal/service"
	"github.com/ebb/ebb/internal/store/streams"
)

// recordRetry is the wait after a call for the record has failed.
const recordRetry = 5 * time.Second

// recordKeeper keeps the record of this ebb's pauses and limits in the cluster. A failure to do so does not make the bridge unready.
// The record is left in place when the bridge stops, since the pauses and limits still apply when another leads.
type recordKeeper struct {
	*service.Session
	cluster driver.Recorder
	// offers passes restrictions to the goroutine that calls the cluster. It has no buffer, so none grows old while a call is open.
	offers chan deployed.Restrictions
	// own has the fields of the record that identify this ebb.
	own deployed.Record
}

// keepRecord starts a keeper for the session. It returns nil if no record is to be kept.
func keepRecord(ctx context.Context, s *service.Session, drv driver.Driver, address string) *recordKeeper {
	cluster, ok := drv.(driver.Recorder)
	if !ok || address == "" {
		return nil
	}
	host, _ := os.Hostname()
	k := &recordKeeper{Session: s, cluster: cluster, offers: make(chan deployed.Restrictions), own: deployed.Record{Host: host, NATS: address}}
	s.Go(func() error { return k.run(ctx) })
	return k
}

// offer gives the keeper the loop's restrictions, unless the keeper is busy or the loop may not record them.
func (k *recordKeeper) offer(loop *bridge.Loop) {
	if k == nil {
		return
	}
	if restrictions, mayRecord := loop.Restrictions(k.Clock()); mayRecord {
		select {
		case k.offers <- restrictions:
		default:
		}
	}
}

func (k *recordKeeper) run(ctx context.Context) (err error) {
	if k.own.State, err = streams.StateID(ctx, k.JS); err != nil {
		return err
	}
	note := streams.NewUnreadyResponder(k.NATS, streams.RecordNote)
	defer note.Set(nil)
	var last deployed.Restrictions
	var due time.Time
	for warned := ""; ; {
		select {
		case r := <-k.offers:
			if r.Equal(last) && time.Now().Before(due) {
				continue
			}
			last, due = r, time.Now().Add(deployed.RenewInterval)
		case <-ctx.Done():
			return ctx.Err()
		}
		warning := ""
		if err := k.store(ctx, last); err != nil && ctx.Err() == nil {
			warning, due = "a command with --cluster may not learn of this ebb's pauses and limits: "+err.Error(), time.Now().Add(recordRetry)
		}
		if note.SetText(warning); warning != warned && warning != "" {
			k.Log.Warn().Str("error", warning).Msg("could not update the record in the cluster")
		}
		warned = warning
	}
}

// store writes the record, or removes it if nothing is restricted. It does not remove the record of another ebb.
func (k *recordKeeper) store(ctx context.Context, restrictions deployed.Restrictions) error {
	ctx, cancel := context.WithTimeout(ctx, bridge.CallTimeout)
	defer cancel()
	if !restrictions.None() {
		record := k.own
		record.Restrictions, record.RenewedAt = restrictions, k.Now().UTC()
		text, err := record.Encode()
		if err != nil {
			return err
		}
		return k.cluster.WriteRecord(ctx, text)
	}
	text, err := k.cluster.ReadRecord(ctx)
	if errors.Is(err, driver.ErrRefused) {
		// The permission is not missed while there is nothing to record.
		return nil
	} else if err != nil || text == "" {
		return err
	}
	if found, _ := deployed.Decode(text); found.Binds(k.own.State, k.Now()) {
		return nil
	}
	return k.cluster.RemoveRecord(ctx)
}
