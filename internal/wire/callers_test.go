package wire

import (
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/ebb/ebb/internal/limits"
	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

func FuzzNodesShareNoSubjectAndNoRequestID(f *testing.F) {
	f.Add("n1", "x", "n2", "x")
	f.Add("b", "x@a", "a@b", "x")
	f.Add("a.drain.request", "x", "*", ">")
	f.Add("=41", strings.Repeat("i", limits.MaxIDBytes), "A", "é")
	f.Add(strings.Repeat("n", 253), "x", strings.Repeat("n", 252), "x")
	f.Fuzz(func(t *testing.T, name, id, otherName, otherID string) {
		if name == "" || id == "" || name == otherName || words.Printable(name) != name {
			return
		}
		caller, other := &ebbv1.Caller{Role: ebbv1.Role_ROLE_NODE, Name: name}, &ebbv1.Caller{Role: ebbv1.Role_ROLE_NODE, Name: otherName}
		subject := From(caller, DrainRequest)
		if o := OriginOf(subject, "1"); o.Subject != DrainRequest || !proto.Equal(o.Caller, caller) || strings.ContainsAny(subject, "*> ") {
			t.Errorf("%s is read as %+v", subject, o)
		}
		stored := RequestID(caller, id)
		if len(stored) > limits.MaxIDBytes || RequestID(caller, stored) != stored || stored == RequestID(other, otherID) {
			t.Errorf("the id %q of %q is stored as %q", id, name, stored)
		}
	})
}
