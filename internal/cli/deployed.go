package cli

import (
	"context"
	"errors"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/ebb/ebb/internal/core/deployed"
	"github.com/ebb/ebb/internal/driver"
	"github.com/ebb/ebb/internal/retry"
	"github.com/ebb/ebb/internal/store/streams"
)

const (
	// recordInterval is how often a drain with --cluster looks for a pause of a deployed ebb.
	recordInterval = 2 * time.Second
	// recordTimeout bounds one reading of the record.
	recordTimeout = 10 * time.Second

	deployedRemedy = "To go through that ebb, leave out --cluster and give its address with --nats. To go ahead regardless, give --ignore-deployed"
	unknownRecord  = "warning: this command cannot tell whether an ebb that is deployed on this cluster has a pause or limits: %v"
)

// recordReader reads the record of a deployed ebb for a command with --cluster.
type recordReader struct {
	cluster driver.Recorder
	stateID string
}

// newRecordReader returns nil if the command has no record to read. ignore is the value of --ignore-deployed.
func (l *localEbb) newRecordReader(ctx context.Context, ignore bool) (*recordReader, error) {
	if l == nil || ignore {
		return nil, nil
	}
	cluster, ok := driver.Link(l.stack.cluster).Driver().(driver.Recorder)
	if !ok {
		return nil, nil
	}
	js, err := jetstream.New(l.nc)
	if err != nil {
		return nil, err
	}
	stateID, err := retry.Do(ctx, func(ctx context.Context) (string, error) { return streams.StateID(ctx, js) })
	return &recordReader{cluster, stateID}, err
}

// errUnreadable is wrapped by an error that another reading of the record would not fix.
var errUnreadable = errors.New("unreadable")

// read returns the record if it binds this command, and otherwise one that restricts nothing.
func (r *recordReader) read(ctx context.Context) (deployed.Record, error) {
	ctx, cancel := context.WithTimeout(ctx, recordTimeout)
	defer cancel()
	text, err := r.cluster.ReadRecord(ctx)
	if err != nil && !errors.Is(err, driver.ErrRefused) {
		return deployed.Record{}, err
	}
	var record deployed.Record
	if err == nil {
		record, err = deployed.Decode(text)
	}
	if err != nil {
		return record, driver.Because(err, errUnreadable)
	}
	if !record.Binds(r.stateID, time.Now()) {
		return deployed.Record{}, nil
	}
	return record, nil
}

// deferToDeployed calls work, unless a deployed ebb has a pause or limits. If a pause appears later, it ends work's context.
// It has to be called before any service starts, since the services resume the suspended drains.
func (l *localEbb) deferToDeployed(ctx context.Context, ignore bool, work func(context.Context) error) error {
	reader, err := l.newRecordReader(ctx, ignore)
	if err != nil {
		return err
	} else if reader == nil {
		return work(ctx)
	}
	// A cluster may take longer than the timeout of one attempt, so the reading uses the outer context.
	record, err := retry.Do(ctx, func(context.Context) (deployed.Record, error) {
		record, err := reader.read(ctx)
		if errors.Is(err, errUnreadable) {
			l.note(unknownRecord, err)
			err = nil
		}
		return record, err
	})
	if err != nil {
		return err
	} else if !record.None() {
		return exitf(exitUsage, "%s. %s", record.Describe(), deployedRemedy)
	}
	ctx, suspend := context.WithCancelCause(ctx)
	defer suspend(nil)
	l.background.Go(func() {
		for retry.Sleep(ctx, recordInterval) {
			// An error is ignored here, because the bridge reports a cluster that does not answer.
			if record, _ := reader.read(ctx); len(record.Pauses) > 0 {
				suspend(exitf(exitFailed, "%s. The drain is suspended, with its cordon in place and its deadline running. "+
					"Run this command again after the pause, or give --ignore-deployed", record.Describe()))
			}
		}
	})
	return work(ctx)
}

// warnOfDeployed says so if a deployed ebb has a pause or limits, which a plan with --cluster does not take into account.
func (l *localEbb) warnOfDeployed(ctx context.Context, ignore bool) error {
	reader, err := l.newRecordReader(ctx, ignore)
	if reader == nil || err != nil {
		return err
	}
	if record, err := reader.read(ctx); err != nil {
		l.note(unknownRecord, err)
	} else if !record.None() {
		l.note("warning: %s. This plan leaves that out, and the drain would be refused. %s", record.Describe(), deployedRemedy)
	}
	return nil
}
