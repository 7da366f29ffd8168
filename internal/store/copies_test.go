package store

import (
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/rs/zerolog"
	"google.golang.org/protobuf/proto"

	"github.com/ebb/ebb/internal/natsd"
	"github.com/ebb/ebb/internal/store/streams"
	"github.com/ebb/ebb/internal/wire"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// rigWithRoles returns a rig on a server that has the roles' accounts, and JetStream as the observer sees it.
func rigWithRoles(t *testing.T) (r *rig, observer jetstream.JetStream) {
	t.Helper()
	secrets := t.TempDir()
	r = newRigOn(t, natsd.Config{Dir: t.TempDir(), Secrets: secrets})
	password, err := natsd.ReadPassword(filepath.Join(secrets, "observer"))
	r.must(err)
	nc, err := nats.Connect("", nats.InProcessServer(r.js.Conn().Opts.InProcessServer), nats.UserInfo("observer", password), nats.Timeout(time.Minute))
	r.must(err)
	t.Cleanup(nc.Close)
	observer, err = jetstream.New(nc)
	r.must(err)
	return r, observer
}

// copiedThrough returns the ids of the drains that have ended in a copy of the events, once it has the one given.
func (r *rig) copiedThrough(js jetstream.JetStream, last string) (ids []string) {
	r.Helper()
	reader, err := streams.Read(r.ctx, js, wire.Events, 0)
	r.must(err)
	defer reader.Close()
	for !slices.Contains(ids, last) {
		msg, err := reader.Next(r.ctx)
		r.must(err)
		ending := &ebbv1.DrainEnded{}
		r.must(proto.Unmarshal(msg.Data, ending))
		ids = append(ids, ending.DrainId)
	}
	return ids
}

func TestACopyThatIsEmptyWhileTheLogIsRepairedGetsTheEarlierEvents(t *testing.T) {
	for _, empty := range []string{"ebb", "observer"} {
		t.Run(empty, func(t *testing.T) {
			r, observer := rigWithRoles(t)
			w := r.lead("leader")
			for i := range uint64(3) {
				r.must(r.commitLog(r.ctx, w, completion(strconv.FormatUint(i, 10), i+1)))
			}
			// The roles have no copies until the first recovery.
			if r.copiedThrough(r.js, "2"); empty == "ebb" {
				r.recoverLog()
				r.copiedThrough(observer, "2")
				r.must(r.js.DeleteStream(r.ctx, string(wire.Events)))
			}
			r.cutHead()
			_, err := streams.Open(r.ctx, r.js.Conn(), 0)
			r.must(err)
			r.recoverLog()
			r.must(r.commitLog(r.ctx, r.lead("next"), completion("3", 4)))

			for user, js := range map[string]jetstream.JetStream{"ebb": r.js, "observer": observer} {
				got := r.copiedThrough(js, "3")
				// If ebb's own copy had only begun to fill, all copies continue from there, and repeat some events.
				if empty == "ebb" {
					got = slices.Compact(slices.Sorted(slices.Values(got)))
				}
				if want := []string{"0", "1", "2", "3"}; !slices.Equal(got, want) {
					t.Errorf("the copy of %s has the endings %v, want %v", user, got, want)
				}
			}
		})
	}
}

func TestANewStoreNeedsNoRecovery(t *testing.T) {
	r, _ := rigWithRoles(t)
	var logged strings.Builder
	r.must(RecoverMirror(r.ctx, &Committer{JS: r.js}, zerolog.New(&logged)))
	r.must(RecoverLog(r.ctx, &Committer{JS: r.js}, zerolog.New(&logged)))
	if logged.Len() > 0 || r.mirrored() > 0 || r.lastSequence(wire.Log) > 0 {
		t.Errorf("the recovery has stored %d and %d messages, and logged %q", r.mirrored(), r.lastSequence(wire.Log), logged.String())
	}
}
