// Package damage is the part of the coordinator that acts on a loss of stored data, and reports it until a person has accepted it.
package damage

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/ebb/ebb/internal/rules"

	"github.com/ebb/ebb/internal/core/coordinator/txn"
	"github.com/ebb/ebb/internal/recovery"
	"github.com/ebb/ebb/internal/state"
	"github.com/ebb/ebb/internal/wire"
	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// Record stores a loss. Settle acts on it in the next step.
func Record(t *txn.Txn, loss string) { save(t, recovery.WithLoss(t.State.Damage, loss)) }

func save(t *txn.Txn, d *ebbv1.Damage) {
	t.Write(&ebbv1.LogRecord{Record: &ebbv1.LogRecord_Damage{Damage: d}})
}

// Inspect records the losses that a new leader can see in its state and at the end of the stream of requests.
func Inspect(t *txn.Txn, requests recovery.Requests) {
	if last := max(t.Head.RequestCursor, requests.Last); last < requests.End {
		if Record(t, recovery.MissingRequests(last, requests.End)); last == t.Head.RequestCursor {
			t.Answered(requests.End, requests.ReadAt)
		}
	}
	if slices.ContainsFunc(t.State.StartedNodes(), func(nodeID string) bool { return t.State.Hold(nodeID) == nil }) {
		Record(t, string(wire.Log)+" has lost records of open drains")
	}
}

// Problem returns why the coordinator is not ready, or nil if d, which may be nil, has no loss that awaits a repair.
func Problem(d *ebbv1.Damage) error {
	if len(d.GetLosses()) == 0 {
		return nil
	}
	return fmt.Errorf("stored state is damaged: %s. Any drains that were open have failed, and earlier requests, cancels and pauses may be lost. "+
		"Send again what is still wanted, and run %s", strings.Join(d.Losses, "; "), words.InSentence(words.Command("ebb", "repair")))
}

// CheckReplay refuses a request that may have been carried out in commits that are lost. A cancel, a pause or a resume is carried out again, since
// that stops nothing and restores the pauses.
func CheckReplay(d *ebbv1.Damage, request proto.Message, storedAt time.Time) error {
	if until := d.GetAnsweredUntil(); rules.ChangesNodes(request) && until != nil && !storedAt.After(until.AsTime()) {
		return fmt.Errorf("%s has lost commits in which this request may have been carried out; send it again if it is still wanted", wire.Log)
	}
	return nil
}

// Repair accepts the recorded losses, and lists them in the answer's warnings.
func Repair(t *txn.Txn, r *ebbv1.ResumeRequest, answer *ebbv1.Accepted) error {
	if r.RequestId != "" || r.Name != "" {
		return errors.New("repair lifts no pause, and does not go with request_id or name")
	}
	if d := t.State.Damage; len(d.GetLosses()) > 0 {
		answer.Warnings, d.Losses, d.AnsweredUntil = d.Losses, nil, nil
		save(t, d)
	}
	return nil
}

// Notes returns what status says about losses, and about cordons that have no record.
func Notes(snap state.Snapshot) (notes []string) {
	if err := Problem(snap.State.Damage); err != nil {
		notes = append(notes, err.Error())
	}
	return append(notes, cordonNotes(snap)...)
}
