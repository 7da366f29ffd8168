package bridge

import (
	"context"

	"github.com/ebb/ebb/internal/core/bridge"
	"github.com/ebb/ebb/internal/driver"
	"github.com/ebb/ebb/internal/store"
)

func (s *shell) startWatch(ctx context.Context) {
	ctx, stop := context.WithCancel(ctx)
	w := watch{reports: make(chan driver.Report, reportBuffer), ended: make(chan error, 1), stop: stop}
	if resumer, ok := s.driver.(driver.Resumer); ok {
		resumer.Resume(s.loop.Mirror())
	}
	if focuser, ok := s.driver.(driver.Focuser); ok {
		focuser.SetFocus(s.loop.Focus(s.focus))
	}
	s.watch = w
	s.Go(func() error {
		w.ended <- s.driver.Watch(ctx, func(r driver.Report) { _ = store.Send(ctx, w.reports, r) })
		return nil
	})
}

// sendReports sends r and the reports that are waiting behind it. For a standby, the first report ends the probe.
func (s *shell) sendReports(ctx context.Context, r driver.Report) error {
	if !s.loop.Leading() {
		s.endProbe()
		return s.send(ctx, bridge.Probed{Report: r})
	}
	err := s.send(ctx, bridge.Reported(r))
	for n := len(s.watch.reports); n > 0 && err == nil && s.watch.stop != nil; n-- {
		err = s.send(ctx, bridge.Reported(<-s.watch.reports))
	}
	return err
}

func (s *shell) watchEnded(ctx context.Context, cause error) error {
	if s.loop.Leading() {
		return s.send(ctx, bridge.WatchEnded{Err: cause})
	}
	probed := bridge.Probed{Err: cause}
	if len(s.watch.reports) > 0 {
		probed = bridge.Probed{Report: <-s.watch.reports}
	}
	s.watch.stop()
	s.watch = watch{}
	return s.send(ctx, probed)
}

// endProbe stops a standby's watch and waits for it, since a driver has one watch at a time.
func (s *shell) endProbe() {
	if s.watch.stop != nil {
		s.watch.stop()
		<-s.watch.ended
		s.watch = watch{}
	}
}

// configure gives the driver the stored policy, and reports whether that makes a running watch out of date.
func (s *shell) configure() bool {
	configurer, ok := s.driver.(driver.Configurer)
	return ok && configurer.Configure(s.loop.Policy())
}
