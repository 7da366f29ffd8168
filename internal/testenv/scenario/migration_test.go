package scenario

import (
	"testing"
	"time"

	"github.com/ebb/ebb/internal/driver/sim"
	"github.com/ebb/ebb/internal/wire"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// reopenAsFormat1 takes out of the log what format 1 does not have, and restarts every service on that.
func (r *deployment) reopenAsFormat1(edit func(*ebbv1.Drain)) {
	r.crash(services...)
	for _, record := range r.log.records {
		if d := record.GetDrain(); d != nil {
			d.Members, d.PodSelectors = nil, nil
			edit(d)
		} else if pause := record.GetSchedule().GetPause(); pause != nil {
			pause.RequestId = ""
		}
	}
	r.start(services...)
}

func TestTheRequestsOfAFormat1DrainEachGetItsOptions(t *testing.T) {
	r := newLabelledRig(t, "blue")
	r.drain("n1", `"id":"a"`, `"deadline":"1m"`, `"pod_selector":"app=blue"`)
	r.join("b", `"pod_selector":"app=blue"`)
	r.send(wire.DrainPause, `{"request_id":"b"}`)
	r.reopenAsFormat1(func(*ebbv1.Drain) {})
	r.pass(time.Minute)
	r.wantBlocker("n1", byPause, "ebb resume --request b")
	r.cancelRequest("a")
	r.mayForceAfter(time.Minute)
	r.send(wire.DrainResume, `{"request_id":"b"}`)
	r.awaitComplete("n1")
	r.wantCalls("0s cordon n1", "2m0s stop blue n1")
}

func TestAShutdownLeavesAFormat1DrainAsItWas(t *testing.T) {
	r := newRig(t, "n1")
	r.run(sim.Job{Name: "job", Class: batch}, "n1")
	r.drain("n1", `"id":"a"`, `"no_deadline":true`)
	r.join("shutdown", r.endsIn(time.Minute), `"message":"shutting down"`)
	r.join("c")
	r.reopenAsFormat1(func(d *ebbv1.Drain) { d.BeforeShutdown = &ebbv1.DrainRequest{NoDeadline: true} })
	r.pass(10 * time.Second)
	r.startUp("n1")
	r.pass(2 * time.Hour)
	r.wantEndings("10s shutdown cancelled early")
	r.wantCalls("0s cordon n1")
}
