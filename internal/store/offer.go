package store

// vacant is the holder of a lease that is on offer. A process's own name has a "/" in it.
const vacant = "vacant"

// Offer has the next batches invite a standby to take over, or with false stop doing so. It is for a leader that cannot
// work, and goes on writing heads to say why. It must not act until a batch without the offer has been stored.
func (w *Writer) Offer(s *Standby, offer bool) {
	if w.holder = s.Holder; offer {
		w.holder = vacant
	}
}

// Offered reports whether the leader invites a standby that can do better to take over, though its lease is not due.
func (s *Standby) Offered() bool { return s.lease.GetHolder() == vacant }
