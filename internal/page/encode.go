package page

import (
	"encoding/json"
	"slices"
	"time"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/ebb/ebb/internal/core/coordinator/status"
	"github.com/ebb/ebb/internal/state"
	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

const (
	// rowsBytes is the most that all rows may use in one message, and listingBytes the most that those of one listing may.
	rowsBytes    = 750 << 10
	listingBytes = 300 << 10
)

// snapshot is the JSON that the page's script reads. It is not a public API.
type snapshot struct {
	Now time.Time `json:"now"`
	// Offsets has the seconds east of UTC for the abbreviations of time zones that the coordinator's sentences use.
	Offsets      map[string]int                      `json:"offsets"`
	Cluster      string                              `json:"cluster"`
	Stale        bool                                `json:"stale,omitempty"`
	Warnings     []string                            `json:"warnings"`
	StoppedRolls []stoppedRoll                       `json:"stoppedRolls,omitempty"`
	Unattended   []unattendedRoll                    `json:"unattended,omitempty"`
	Overdue      []json.RawMessage                   `json:"overdue,omitempty"`
	OverdueTotal int                                 `json:"overdueTotal"`
	Pauses       []string                            `json:"pauses,omitempty"`
	Zones        map[string]map[status.NodeState]int `json:"zones"`
	Requests     []request                           `json:"requests,omitempty"`
	OtherRolls   []otherRoll                         `json:"otherRolls,omitempty"`
	Found        listing                             `json:"found"`
	Kept         listing                             `json:"kept"`
	Started      listing                             `json:"started"`
	Queue        listing                             `json:"queue"`
	Ended        listing                             `json:"ended"`
}

type stoppedRoll struct {
	ID    string `json:"id"`
	Ended bool   `json:"ended"`
	Cause string `json:"cause"`
}

type unattendedRoll struct {
	ID           string    `json:"id"`
	Since        time.Time `json:"since"`
	OutOfService int       `json:"outOfService"`
}

type otherRoll struct {
	ID    string    `json:"id"`
	State string    `json:"state"`
	At    time.Time `json:"at"`
}

type request struct {
	Ref      json.RawMessage `json:"ref"`
	Pauses   []string        `json:"pauses,omitempty"`
	Open     bool            `json:"open"`
	Halted   bool            `json:"halted"`
	Roll     json.RawMessage `json:"roll,omitempty"`
	ByAgents bool            `json:"byAgents"`
	Ordered  bool            `json:"ordered"`
	Failed   listing         `json:"failed"`
	UnderWay listing         `json:"underWay"`
	Next     listing         `json:"next"`
	Finished listing         `json:"finished"`
}

type listing struct {
	// Each of Drains has the fields of a DrainStatus, and those of a row.
	Drains []json.RawMessage `json:"drains"`
	Total  int               `json:"total"`
}

type row struct {
	Key          string           `json:"key"`
	State        status.NodeState `json:"state"`
	Roll         json.RawMessage  `json:"roll,omitempty"`
	Cordon       json.RawMessage  `json:"cordon,omitempty"`
	NotBefore    time.Time        `json:"notBefore,omitzero"`
	Restorable   bool             `json:"restorable,omitempty"`
	Down         bool             `json:"down,omitempty"`
	LeftCordoned bool             `json:"leftCordoned,omitempty"`
}

// Encode returns an overview as one line of JSON.
func Encode(o status.Overview, now time.Time) ([]byte, error) {
	space := &rowSpace{rowsBytes}
	s := snapshot{
		Now: now, Offsets: offsets(now), Cluster: o.Cluster, Stale: o.Stale, Warnings: o.Warnings, OverdueTotal: o.Alarms.OverdueTotal,
		Pauses: pauseNames(o.Pauses), Zones: o.Zones, Found: space.fit(o.Found), Kept: space.fit(o.Kept),
	}
	for _, roll := range o.Alarms.Rolls {
		s.StoppedRolls = append(s.StoppedRolls, stoppedRoll(roll))
	}
	for _, roll := range o.Alarms.Unattended {
		s.Unattended = append(s.Unattended, unattendedRoll(roll))
	}
	for _, overdue := range o.Alarms.Overdue {
		s.Overdue = append(s.Overdue, message(overdue))
	}
	for _, r := range o.Requests {
		s.Requests = append(s.Requests, request{
			Ref: message(r.Ref), Pauses: pauseNames(r.Pauses), Open: r.Open, Halted: r.Halted, Roll: message(r.Roll), Ordered: r.Ordered,
			ByAgents: r.Ref.Id == state.AgentRollID,
			Failed:   space.fit(r.Failed), UnderWay: space.fit(r.UnderWay), Next: space.fit(r.Next), Finished: space.fit(r.Finished),
		})
	}
	for _, roll := range o.OtherRolls {
		s.OtherRolls = append(s.OtherRolls, otherRoll{roll.Request.Id, words.Enum(roll.State), roll.RequestedAt.AsTime()})
	}
	s.Started, s.Queue, s.Ended = space.fit(o.Started), space.fit(o.Queue), space.fit(o.Ended)
	return json.Marshal(s)
}

// message returns nil for a nil message, and for one that has no JSON form.
func message(m proto.Message) json.RawMessage {
	if !m.ProtoReflect().IsValid() {
		return nil
	}
	data, _ := protojson.Marshal(m)
	return data
}

func pauseNames(pauses []*ebbv1.Pause) (names []string) {
	for _, pause := range pauses {
		names = append(names, pause.Name)
	}
	return names
}

// offsets covers a year of the local time zone, so that it has summer time and winter time.
func offsets(now time.Time) map[string]int {
	byName := map[string]int{"UTC": 0}
	for months := 9; months >= 0; months -= 3 {
		name, offset := now.AddDate(0, months, 0).Zone()
		byName[name] = offset
	}
	return byName
}

// rowSpace counts the bytes that a message has left for rows.
type rowSpace struct{ left int }

// fit encodes the rows that there is space for. Those that are left out still count in the total.
func (s *rowSpace) fit(l status.Listing) listing {
	fitted, own := listing{Drains: []json.RawMessage{}, Total: l.Total}, listingBytes
	for _, r := range l.Rows {
		if data, err := encodeRow(r); err == nil && len(data) <= min(own, s.left) {
			fitted.Drains, own, s.left = append(fitted.Drains, data), own-len(data), s.left-len(data)
		}
	}
	return fitted
}

func encodeRow(r status.Row) (json.RawMessage, error) {
	drain, err := protojson.Marshal(r.Drain)
	if err != nil {
		return nil, err
	}
	rest, err := json.Marshal(row{r.Key, r.State, message(r.Roll), message(r.Cordon), r.NotBefore, r.Restorable, r.Down, r.LeftCordoned})
	if err != nil {
		return nil, err
	}
	// This joins the two objects, neither of which is empty. encoding/json escapes more characters than protojson, so it gives the final size.
	return json.Marshal(json.RawMessage(slices.Concat(rest[:len(rest)-1], []byte(","), drain[1:])))
}
