package wire

import (
	"math/rand/v2"
	"regexp"
	"strings"
	"testing"

	"github.com/nats-io/nats-server/v2/server"

	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// awkwardTexts has every byte, the lengths around the limit, and texts that spell another's token.
func awkwardTexts() []string {
	long := strings.Repeat("a", 5000)
	texts := []string{
		"", "head", "a.b", "a=2Eb", "a_b", "a b", "a..b", "=3D", "web/*/>", "nœud-節点", "\xff\xfe",
		long, long + "b", long + "c", token(long), strings.Repeat(".", maxToken),
		long[:maxToken-1], long[:maxToken], long[:maxToken+1],
	}
	for c := range 256 {
		texts = append(texts, string([]byte{byte(c)}))
	}
	return texts
}

func subjectsOf(id string) map[string]string {
	return map[string]string{
		"ebb.mirror.node.":        MirrorSubject(&ebbv1.MirrorRecord{Record: &ebbv1.MirrorRecord_Node{Node: &ebbv1.Node{Id: id}}}),
		"ebb.mirror.job.":         MirrorSubject(&ebbv1.MirrorRecord{Record: &ebbv1.MirrorRecord_Job{Job: &ebbv1.Job{Id: id}}}),
		"ebb.mirror.alloc.":       MirrorSubject(&ebbv1.MirrorRecord{Record: &ebbv1.MirrorRecord_Alloc{Alloc: &ebbv1.Alloc{Id: id}}}),
		"ebb.log.answer.":         AnswerSubject(id),
		"ebb.mirror.budget.":      MirrorSubject(&ebbv1.MirrorRecord{Record: &ebbv1.MirrorRecord_Budget{Budget: &ebbv1.Budget{Id: id}}}),
		"ebb.log.state.schedule.": LogSubject(&ebbv1.LogRecord{Record: &ebbv1.LogRecord_Schedule{Schedule: &ebbv1.Schedule{Id: id}}}),
		"ebb.log.state.surge.":    LogSubject(&ebbv1.LogRecord{Record: &ebbv1.LogRecord_Surge{Surge: &ebbv1.Surge{JobId: id}}}),
		"ebb.log.state.alarm.":    LogSubject(&ebbv1.LogRecord{Record: &ebbv1.LogRecord_Alarm{Alarm: &ebbv1.Alarm{NodeId: id}}}),
		"ebb.log.state.drain.":    LogSubject(&ebbv1.LogRecord{Record: &ebbv1.LogRecord_Drain{Drain: &ebbv1.Drain{Node: &ebbv1.NodeRef{Id: id}}}}),
		"ebb.log.state.hold.":     LogSubject(&ebbv1.LogRecord{Record: &ebbv1.LogRecord_Hold{Hold: &ebbv1.Hold{NodeId: id}}}),
		"ebb.log.state.move.":     LogSubject(&ebbv1.LogRecord{Record: &ebbv1.LogRecord_Move{Move: &ebbv1.Move{AllocId: id}}}),
		"ebb.log.state.answer.":   LogSubject(&ebbv1.LogRecord{Record: &ebbv1.LogRecord_Answer{Answer: &ebbv1.Answer{RequestId: id}}}),
	}
}

func TestAnyIDMakesOneShortLiteralToken(t *testing.T) {
	literal := regexp.MustCompile(`^[\w=~-]{1,160}$`)
	for _, id := range awkwardTexts() {
		for prefix, subject := range subjectsOf(id) {
			if last, ok := strings.CutPrefix(subject, prefix); !ok || !literal.MatchString(last) {
				t.Errorf("%.40q is stored on %.200q, want %s and one literal token", id, subject, prefix)
			}
		}
	}
}

func TestDifferentIDsNeverShareASubject(t *testing.T) {
	owners := map[string]string{}
	for _, id := range awkwardTexts() {
		for _, subject := range subjectsOf(id) {
			if owner, taken := owners[subject]; taken {
				t.Errorf("%.40q and %.40q share %s", owner, id, subject)
			}
			owners[subject] = id
		}
	}
}

// similarTexts returns texts that are easily confused: each is an earlier one with a small change, or that one's token.
func similarTexts(seed uint64) []string {
	r := rand.New(rand.NewPCG(seed, 0))
	pieces := []string{".", "*", ">", " ", "\t", "\r\n", "\x00", "\x02", "=", "~", "2E", "=2E", "=2e", "a", "A", "é", "\xc3", "\xff"}
	texts := []string{strings.Repeat(pieces[r.IntN(len(pieces))], []int{0, 1, maxToken / 3, maxToken - 1}[r.IntN(4)])}
	for range 40 {
		text := texts[r.IntN(len(texts))]
		at := r.IntN(len(text) + 1)
		texts = append(texts, []string{token(text), text[:at], text[:at] + pieces[r.IntN(len(pieces))] + text[at:], strings.ToLower(text)}[r.IntN(4)])
	}
	return texts
}

func TestKindredIDsHaveValidBoundedSubjectsOfTheirOwn(t *testing.T) {
	for seed := range uint64(200) {
		owners := map[string]string{}
		for _, id := range similarTexts(seed) {
			for prefix, subject := range subjectsOf(id) {
				last, ok := strings.CutPrefix(subject, prefix)
				if !ok || strings.Contains(last, ".") || len(last) > maxToken || !server.IsValidPublishSubject(subject) {
					t.Fatalf("seed %d: %q is stored on %q, want %s and one short token that NATS takes", seed, id, subject, prefix)
				}
				if owner, taken := owners[subject]; taken && owner != id {
					t.Fatalf("seed %d: %q and %q share %s", seed, owner, id, subject)
				}
				owners[subject] = id
			}
		}
	}
}

// A record replaces its last version only if both have the same subject, whichever release wrote them.
func TestTheSpellingOfTokensIsFixed(t *testing.T) {
	for text, want := range map[string]string{
		"":                       "=",
		"Node_1-a":               "Node_1-a",
		"default/web.api":        "default=2Fweb=2Eapi",
		"é":                      "=C3=A9",
		strings.Repeat("a", 160): strings.Repeat("a", 160),
		strings.Repeat("a", 1e6): "~cdc76e5c9914fb9281a1c7e284d73e67f1809a48a497200e046d39ccc7112cd0",
	} {
		if got := token(text); got != want {
			t.Errorf("token(%.40q) = %q, want %q", text, got, want)
		}
	}
}
