package e2e

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/ebb/ebb/internal/state"
	"github.com/ebb/ebb/internal/store"
	"github.com/ebb/ebb/internal/testenv"
	"github.com/ebb/ebb/internal/wire"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

func TestADrainSurvivesTheDeletionOfTheMirror(t *testing.T) {
	onEveryCluster(t, func(s *clusterStack) {
		drain := s.startBlockedDrain()
		js := s.storage.jetStream()
		testenv.Check(s, js.DeleteStream(s.Context(), string(wire.Mirror)))
		s.services["coordinator"].Says("not ready", `"epoch":2`)
		if bridge := s.services["bridge"]; bridge != nil {
			bridge.Says("the mirror was lost")
		}

		s.releaseWorkloads()
		s.wantShipperLast(s.completion())
		drain.Exits(0)
		s.wantStops("web", 2, 2)
		s.ebb("restore n1").Exits(0).Says("n1: in service")
		s.noMoreEndings()
	})
}

func TestASnapshotReplacesJobsThatWereStoredOneToAMessage(t *testing.T) {
	t.Parallel()
	const jobs = 1500
	s := newStack(t, append(watchersAndCoordinator, simBridge)...).ready()
	s.terminate("bridge")
	js := s.storage.jetStream()
	stream, err := js.Stream(t.Context(), string(wire.Mirror))
	testenv.Check(t, err)
	head, err := stream.GetLastMsgForSubject(t.Context(), wire.MirrorSubject(&ebbv1.MirrorRecord{}))
	testenv.Check(t, err)
	for i := range jobs {
		r := &ebbv1.MirrorRecord{Record: &ebbv1.MirrorRecord_Job{Job: &ebbv1.Job{Id: fmt.Sprint("old-", i), Class: ebbv1.Class_CLASS_SERVICE}}}
		data, err := proto.Marshal(r)
		testenv.Check(t, err)
		_, err = js.Publish(t.Context(), wire.MirrorSubject(r), data)
		testenv.Check(t, err)
	}
	_, err = js.Publish(t.Context(), head.Subject, head.Data)
	testenv.Check(t, err)
	s.start(simBridge)
	testenv.Await(t, "the purge", func() bool { return s.storage.count(wire.Mirror, wire.MirrorPrefix+"job.*") == 0 })

	updates := make(chan state.MirrorUpdate)
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	go func() {
		defer close(updates)
		_ = store.FollowMirror(ctx, js, updates)
	}()
	first, kept := <-updates, 0
	for job := range first.Workloads.Jobs() {
		if strings.HasPrefix(job.Id, "old-") {
			kept++
		}
	}
	equal(t, "the jobs that a process finds when it starts", kept, jobs)
	s.ready().ebb("drain node-1").Exits(0)
}
