// Package wire lays ebb out on JetStream: its streams, its private subjects and
// the way they are read. The public subjects are in pkg/bus, which builds on it.
package wire

import (
	"crypto/sha256"
	"fmt"
	"strconv"
	"strings"
	"time"

	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// The subjects that the input streams store.
const (
	DrainRequest  = "drain.request"
	DrainCancel   = "drain.cancel"
	NodeRestore   = "node.restore"
	DrainPause    = "drain.pause"
	DrainResume   = "drain.resume"
	AllocProposal = "drain.request.allocs"
	AllocMigrated = "alloc.migrated"
	NodeChanged   = "node.changed"
	NodeDeadline  = "node.deadline"
)

// The queries, which the leading coordinator answers and nothing stores.
const (
	DrainStatus = "drain.status"
	DrainCheck  = "drain.check"
	DrainPlan   = "drain.plan"
	// Overview is for the page alone. The query is a filter as text, and the reply is the page's own.
	Overview = "ebb.overview"
)

// PlanTimeout is the longest that the coordinator works on a plan.
const PlanTimeout = 15 * time.Second

// The prefixes of the subjects in the mirror and the log.
const (
	mirrorPrefix = "ebb.mirror."
	answerPrefix = "ebb.log.answer."
	statePrefix  = "ebb.log.state."
	eventPrefix  = "ebb.log.event."
)

// Filters for reading part of the mirror or the log.
var (
	WholeMirror = []string{mirrorPrefix + ">"}
	MirrorNodes = []string{mirrorPrefix + "head", mirrorPrefix + "node.*", mirrorPrefix + "result.*"}
	LogState    = []string{statePrefix + ">"}
	LogEvents   = []string{eventPrefix + ">"}
)

// MirrorSubject is where r is stored. The stream keeps one message per subject.
func MirrorSubject(r *ebbv1.MirrorRecord) string {
	switch r := r.Record.(type) {
	case *ebbv1.MirrorRecord_Node:
		return mirrorPrefix + "node." + token(r.Node.Id)
	case *ebbv1.MirrorRecord_Job:
		return mirrorPrefix + "job." + token(r.Job.Id)
	case *ebbv1.MirrorRecord_Alloc:
		return mirrorPrefix + "alloc." + token(r.Alloc.Id)
	case *ebbv1.MirrorRecord_Budget:
		return mirrorPrefix + "budget." + token(r.Budget.Id)
	case *ebbv1.MirrorRecord_Result:
		return mirrorPrefix + "result." + strconv.FormatUint(r.Result.Serial, 10)
	default:
		return mirrorPrefix + "head"
	}
}

// LogSubject is where r is stored. The stream keeps one message per subject.
func LogSubject(r *ebbv1.LogRecord) string {
	switch r := r.Record.(type) {
	case *ebbv1.LogRecord_Drain:
		return statePrefix + "drain." + token(r.Drain.Node.GetId())
	case *ebbv1.LogRecord_Hold:
		return statePrefix + "hold." + token(r.Hold.NodeId)
	case *ebbv1.LogRecord_Move:
		return statePrefix + "move." + token(r.Move.AllocId)
	case *ebbv1.LogRecord_Surge:
		return statePrefix + "surge." + token(r.Surge.JobId)
	case *ebbv1.LogRecord_Answer:
		return statePrefix + "answer." + token(r.Answer.RequestId)
	case *ebbv1.LogRecord_Rejection:
		return statePrefix + "rejection." + strconv.FormatUint(RejectionSlot(r.Rejection.Number), 10)
	case *ebbv1.LogRecord_Schedule:
		return statePrefix + "schedule." + token(r.Schedule.Id)
	case *ebbv1.LogRecord_Alarm:
		return statePrefix + "alarm." + token(r.Alarm.NodeId)
	case *ebbv1.LogRecord_Fleet:
		return statePrefix + "fleet"
	case *ebbv1.LogRecord_Policy:
		return statePrefix + "policy"
	default:
		return statePrefix + "head"
	}
}

// AnswerSubject is where the log has the Accepted of a request that is over. No process follows these.
func AnswerSubject(requestID string) string { return answerPrefix + token(requestID) }

// RejectionSlot is the place of the log's nth rejection in a ring, where each replaces an earlier one.
func RejectionSlot(n uint64) uint64 { return n % MaxRejections }

// maxToken keeps subjects far below 4096 bytes, past which NATS drops the connection.
const maxToken = 160

// token makes one subject token of any text, and different tokens of different texts.
// It is never read back: the payload has the real id.
func token(text string) string {
	if text == "" {
		return "="
	}
	var b strings.Builder
	for _, c := range []byte(text) {
		if c == '-' || c == '_' || '0' <= c && c <= '9' || 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' {
			b.WriteByte(c)
		} else {
			fmt.Fprintf(&b, "=%02X", c)
		}
	}
	if b.Len() > maxToken {
		return fmt.Sprintf("~%x", sha256.Sum256([]byte(text)))
	}
	return b.String()
}
