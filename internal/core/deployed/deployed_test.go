package deployed

import (
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

func TestWhenARecordBinds(t *testing.T) {
	written := time.Unix(1e9, 0)
	paused := Record{State: "theirs", RenewedAt: written, Restrictions: Restrictions{Pauses: []Pause{{}}}}
	for _, c := range []struct {
		name    string
		record  Record
		stateID string
		age     time.Duration
		want    bool
	}{
		{"a pause", paused, "ours", Life - 1, true},
		{"a limit", Record{State: "theirs", RenewedAt: written, Restrictions: Restrictions{Limits: []string{"spacing 1m"}}}, "ours", 0, true},
		{"a record from a clock that is ahead", paused, "ours", -time.Hour, true},
		{"a record that has expired", paused, "ours", Life, false},
		{"the record of the same stored state", paused, "theirs", 0, false},
		{"a record that restricts nothing", Record{State: "theirs", RenewedAt: written}, "ours", 0, false},
	} {
		text, err := c.record.Encode()
		if err != nil {
			t.Fatal(err)
		}
		if record, err := Decode(text); err != nil || record.Binds(c.stateID, written.Add(c.age)) != c.want {
			t.Errorf("for %s, Binds is not %t (error: %v)", c.name, c.want, err)
		}
	}
}

func TestARecordNamesEachPauseAndLimit(t *testing.T) {
	stored := state.New()
	if r := RestrictionsOf(stored); !r.None() {
		t.Errorf("an empty state restricts %v", r)
	}
	stored.Fleet = &ebbv1.Fleet{Pause: &ebbv1.Pause{}, NamedPauses: []*ebbv1.Pause{{Name: "freeze", RequestedBy: "ana", Message: "sale"}}}
	stored.Policy = &state.Policy{Policy: &ebbv1.Policy{
		MaxDraining: &ebbv1.Share{Amount: 10, Percent: true}, Spacing: durationpb.New(time.Minute), Windows: []*ebbv1.Window{{}},
	}}
	got := Record{Host: "ops-1", NATS: "nats://ops-1:4222", Restrictions: RestrictionsOf(stored)}.Describe()
	want := `the ebb that is deployed on this cluster (host ops-1, NATS at nats://ops-1:4222) has a pause, and the pause "freeze" by ana (sale), ` +
		"and limits (max_draining 10%, spacing 1m, 1 maintenance window)"
	if got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestTheLargestRecordFitsInANomadVariable(t *testing.T) {
	stored, text := state.New(), strings.Repeat("\x01", 10_000)
	stored.Fleet = &ebbv1.Fleet{}
	for range 1000 {
		stored.Fleet.NamedPauses = append(stored.Fleet.NamedPauses, &ebbv1.Pause{Name: text, RequestedBy: text, Message: text})
	}
	if encoded, err := (Record{Restrictions: RestrictionsOf(stored)}).Encode(); err != nil || len(encoded) > 60<<10 {
		t.Errorf("the record has %d bytes (error: %v)", len(encoded), err)
	}
}
