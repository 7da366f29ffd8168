package txn

// Quota bounds the work of one part in one step, so that the step ends well within the lease, and no part waits long for another.
type Quota struct {
	txn      *Txn
	items    int
	revision uint64
}

// NewQuota returns a quota for as many items, and as many writes, as a commit has messages.
func (t *Txn) NewQuota() Quota { return Quota{txn: t, revision: t.Revision} }

// Left reports whether the part may write more. If not, it sets Unfinished, and the caller has to keep the rest of its work for the next step.
func (q *Quota) Left() bool {
	used := q.items >= q.txn.CommitSize || int(q.txn.Revision-q.revision) >= q.txn.CommitSize
	q.txn.Unfinished = q.txn.Unfinished || used
	return !used
}

// Take is Left for work that takes time even if it writes nothing. It counts one item.
func (q *Quota) Take() bool {
	defer func() { q.items++ }()
	return q.Left()
}
