package e2e

import (
	"net/http"
	"testing"

	"github.com/ebb/ebb/internal/testenv"
	"github.com/ebb/ebb/internal/wire"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// An event that cannot be decoded stops any reader, so these commands succeed only if they do not read the events of the past.
func TestFollowingARequestReadsNoEndingFromBeforeIt(t *testing.T) {
	t.Parallel()
	s := newStack(t, append(watchersAndCoordinator, simBridge)...).ready()
	api := s.Serve(nil, "deadline", "--api").Ready()
	js := s.storage.jetStream()
	defer js.Conn().Close()
	for _, subject := range []string{wire.DrainComplete, wire.DrainRevoked} {
		_, err := js.Publish(s.Context(), wire.EventSubject(subject, 1), []byte{0xff})
		testenv.Check(t, err)
	}
	s.ebb("drain node-1 --id first").Exits(0)
	s.ebb("wait first").Exits(0).Says("node-1")
	s.ebb("drain node-1 --id first --json").Exits(0).Says("drain.accepted", "drain.complete")

	// After a later drain, only the events have the first one's ending and its revocation.
	s.ebb("restore node-1").Exits(0)
	s.ebb("drain node-1 --id second").Exits(0)
	s.ebb("wait first").Exits(1).Says("since put back in service")
	s.ebb("drain node-1 --id third").Exits(0)
	s.ebb("wait second").Exits(0)
	for id, want := range map[string]int{"first": http.StatusConflict, "second": http.StatusOK} {
		request, err := http.NewRequestWithContext(s.Context(), http.MethodGet, api.URL()+"/v1/requests/"+id, nil)
		testenv.Check(t, err)
		request.SetBasicAuth("observer", s.Password("observer"))
		response, err := http.DefaultClient.Do(request)
		testenv.Check(t, err)
		testenv.Check(t, response.Body.Close())
		equal(t, "the HTTP status of the "+id+" request", response.StatusCode, want)
	}

	c, ctx := s.client("observer")
	third := s.drainStatus("node-1").DrainId
	reply, err := c.Status(ctx, &ebbv1.StatusQuery{EndingOf: third})
	testenv.Check(t, err)
	equal(t, "the ending that the coordinator looks up", reply.Ending.GetDrainId(), third)
}
