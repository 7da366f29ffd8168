// Package wire names ebb's streams and subjects, and decodes requests and events. It does not import NATS.
package wire

import (
	"crypto/sha256"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/ebb/ebb/internal/limits"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// The subjects that the input streams store.
const (
	DrainRequest  = "drain.request"
	DrainCancel   = "drain.cancel"
	NodeCordon    = "node.cordon"
	NodeRestore   = "node.restore"
	DrainPause    = "drain.pause"
	DrainResume   = "drain.resume"
	RollRequest   = "roll.request"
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
	RollStatus  = "roll.status"
	RollPlan    = "roll.plan"
	// RollRunner, GateRunner and AgentReport are the only queries that lead to a change. The sender repeats one until the reply shows that change.
	RollRunner  = "roll.runner"
	GateRunner  = "gate.runner"
	AgentReport = "agent.report"
	// Overview is used only by the page. The query is a filter as text, and the reply is in the page's own format.
	Overview = "ebb.overview"
)

// PlanTimeout is the longest that the coordinator works on a plan.
const PlanTimeout = 15 * time.Second

// The prefixes of the subjects in the mirror and the log.
const (
	MirrorPrefix = "ebb.mirror."
	AnswerPrefix = "ebb.log.answer."
	StatePrefix  = "ebb.log.state."
	EventPrefix  = "ebb.log.event."
)

// Filters for reading part of the mirror or the log.
var (
	WholeMirror = []string{MirrorPrefix + ">"}
	MirrorNodes = []string{MirrorPrefix + "head", MirrorPrefix + "node.*", MirrorPrefix + "result.*"}
	// MirrorWorkloads has the subjects that a snapshot replaces. A purge has to take the batches first.
	MirrorWorkloads = []string{MirrorPrefix + "batch.*", MirrorPrefix + "job.*", MirrorPrefix + "alloc.*"}
	LogState        = []string{StatePrefix + ">"}
	// LogDrains has the part of the state that says when each drain is due.
	LogDrains = []string{StatePrefix + "drain.*", StatePrefix + "progress.*", StatePrefix + "head"}
	LogEvents = []string{EventPrefix + ">"}
)

// MirrorSubject returns where r is stored. The stream keeps one message per subject.
func MirrorSubject(r *ebbv1.MirrorRecord) string {
	switch r := r.Record.(type) {
	case *ebbv1.MirrorRecord_Node:
		return MirrorPrefix + "node." + token(r.Node.Id)
	case *ebbv1.MirrorRecord_Job:
		return MirrorPrefix + "job." + token(r.Job.Id)
	case *ebbv1.MirrorRecord_Alloc:
		return MirrorPrefix + "alloc." + token(r.Alloc.Id)
	case *ebbv1.MirrorRecord_Batch:
		return BatchSubject(r.Batch.Number)
	case *ebbv1.MirrorRecord_Budget:
		return MirrorPrefix + "budget." + token(r.Budget.Id)
	case *ebbv1.MirrorRecord_Result:
		return MirrorPrefix + "result." + strconv.FormatUint(r.Result.Serial, 10)
	default:
		return MirrorPrefix + "head"
	}
}

// BatchSubject returns where the mirror stores the batch with this number.
func BatchSubject(number uint64) string {
	return MirrorPrefix + "batch." + strconv.FormatUint(number, 10)
}

// LogSubject returns where r is stored. The stream keeps one message per subject.
func LogSubject(r *ebbv1.LogRecord) string {
	switch r := r.Record.(type) {
	case *ebbv1.LogRecord_Drain:
		return StatePrefix + "drain." + token(r.Drain.Node.GetId())
	case *ebbv1.LogRecord_Progress:
		return StatePrefix + "progress." + token(r.Progress.Drain.GetNode().GetId())
	case *ebbv1.LogRecord_Hold:
		return StatePrefix + "hold." + token(r.Hold.NodeId)
	case *ebbv1.LogRecord_Move:
		return StatePrefix + "move." + token(r.Move.AllocId)
	case *ebbv1.LogRecord_Surge:
		return StatePrefix + "surge." + token(r.Surge.JobId)
	case *ebbv1.LogRecord_Answer:
		return StatePrefix + "answer." + token(r.Answer.RequestId)
	case *ebbv1.LogRecord_Rejection:
		return StatePrefix + "rejection." + strconv.FormatUint(limits.RejectionSlot(r.Rejection.Number), 10)
	case *ebbv1.LogRecord_Schedule:
		return StatePrefix + "schedule." + token(r.Schedule.Id)
	case *ebbv1.LogRecord_Alarm:
		return StatePrefix + "alarm." + token(r.Alarm.NodeId)
	case *ebbv1.LogRecord_Roll:
		return StatePrefix + "roll." + token(r.Roll.Request.GetId())
	case *ebbv1.LogRecord_RollNode:
		return StatePrefix + "rollnode." + token(r.RollNode.RequestId) + "." + token(r.RollNode.Node.GetId())
	case *ebbv1.LogRecord_Gate:
		return StatePrefix + "gate." + token(r.Gate.Id)
	case *ebbv1.LogRecord_Refresh:
		return StatePrefix + "refresh"
	case *ebbv1.LogRecord_Fleet:
		return StatePrefix + "fleet"
	case *ebbv1.LogRecord_Journal:
		return JournalSubject(r.Journal.Index)
	case *ebbv1.LogRecord_Damage:
		return StatePrefix + "damage"
	case *ebbv1.LogRecord_Policy:
		return StatePrefix + "policy"
	default:
		return StatePrefix + "head"
	}
}

// JournalSubject returns where the log stores one part of the journal of its last commit.
func JournalSubject(index uint32) string {
	return StatePrefix + "journal." + strconv.FormatUint(uint64(index), 10)
}

// AnswerSubject returns where the log archives the answer of a request that is over. No process follows these subjects.
func AnswerSubject(requestID string) string { return AnswerPrefix + token(requestID) }

// maxToken keeps subjects far below 4096 bytes, past which NATS drops the connection.
const maxToken = 160

// token encodes any text as one subject token, and different texts as different tokens. It is never decoded, since the payload has the real id.
func token(text string) string {
	if escaped := escape(text); len(escaped) <= maxToken {
		return escaped
	}
	return fmt.Sprintf("~%x", sha256.Sum256([]byte(text)))
}

// escape spells text with only the bytes that are safe in a subject token.
func escape(text string) string {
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
	return b.String()
}

// Stream is the name of one of ebb's streams.
type Stream string

// Requests and the two kinds of watcher message are kept apart, so that a flood of
// one cannot hold up another.
const (
	Requests Stream = "EBB_REQUESTS"
	Allocs   Stream = "EBB_ALLOCS"
	Nodes    Stream = "EBB_NODES"
	Mirror   Stream = "EBB_MIRROR"
	Log      Stream = "EBB_LOG"
	// Events is a copy of the log's events under their public subjects. Each account has one.
	Events Stream = "EBB_EVENTS"
)
