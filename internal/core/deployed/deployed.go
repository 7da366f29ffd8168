// Package deployed has the record that a deployed ebb keeps in its cluster while it has a pause or limits.
// A command with --cluster runs an ebb of its own, which would know nothing of those, so it reads the record first.
package deployed

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/ebb/ebb/internal/state"
	"github.com/ebb/ebb/internal/words"
)

const (
	// RenewInterval is how often the leading bridge writes a record that has not changed.
	RenewInterval = 30 * time.Second
	// Life is how long a record counts after it was written. It outlasts a restart of ebb, and a few renewals that fail.
	Life = 2 * time.Minute

	// These keep a record within the 64 KiB of a Nomad variable, even if every character has to be escaped.
	maxPauses = 10
	maxText   = 200
)

// Record says which ebb is deployed on a cluster, and what it restricts. It is stored as JSON, so that a person can read it in the cluster.
type Record struct {
	Host string `json:"host"`
	// NATS is the address of the ebb's NATS, without credentials.
	NATS string `json:"nats"`
	// State identifies the ebb's stored state.
	State     string    `json:"state"`
	RenewedAt time.Time `json:"renewed_at"`
	Restrictions
}

// Restrictions has an ebb's pauses of all drains, and the limits of its policy.
type Restrictions struct {
	Pauses []Pause `json:"pauses,omitempty"`
	// Limits describes each limit in words.
	Limits []string `json:"limits,omitempty"`
}

// Pause is a pause of all drains. The unnamed pause has no Name.
type Pause struct {
	Name        string `json:"name,omitempty"`
	RequestedBy string `json:"requested_by,omitempty"`
	Message     string `json:"message,omitempty"`
}

// RestrictionsOf returns the restrictions in a stored state.
func RestrictionsOf(stored *state.State) (r Restrictions) {
	pauses := state.Pauses(stored.Fleet)
	for _, p := range pauses[:min(len(pauses), maxPauses)] {
		r.Pauses = append(r.Pauses, Pause{words.Clip(p.Name, maxText), words.Clip(p.RequestedBy, maxText), words.Clip(p.Message, maxText)})
	}
	if share := stored.Policy.GetMaxDraining(); share.GetPercent() {
		r.Limits = append(r.Limits, fmt.Sprintf("max_draining %d%%", share.Amount))
	} else if share != nil {
		r.Limits = append(r.Limits, fmt.Sprintf("max_draining %d", share.Amount))
	}
	if spacing := stored.Policy.GetSpacing().AsDuration(); spacing > 0 {
		r.Limits = append(r.Limits, "spacing "+words.Duration(spacing))
	}
	if windows := len(stored.Policy.GetWindows()); windows > 0 {
		r.Limits = append(r.Limits, words.Count(windows, "maintenance window"))
	}
	if steps := len(stored.Policy.GetSteps()); steps > 0 {
		r.Limits = append(r.Limits, words.Count(steps, "step"))
	}
	return r
}

// None reports whether nothing is restricted.
func (r Restrictions) None() bool { return len(r.Pauses)+len(r.Limits) == 0 }

// Equal reports whether two sets of restrictions are the same.
func (r Restrictions) Equal(other Restrictions) bool {
	return slices.Equal(r.Pauses, other.Pauses) && slices.Equal(r.Limits, other.Limits)
}

// Encode returns the text to store.
func (r Record) Encode() (string, error) {
	data, err := json.Marshal(r)
	return string(data), err
}

// Decode reads a stored text. An empty text gives a record that restricts nothing.
func Decode(text string) (r Record, err error) {
	if text == "" {
		return r, nil
	}
	if err := json.Unmarshal([]byte(text), &r); err != nil {
		return Record{}, fmt.Errorf("the record is damaged: %w", err)
	}
	return r, nil
}

// Binds reports whether the record restricts an ebb with this stored state at now. An ebb knows the pauses in its own state.
func (r Record) Binds(stateID string, now time.Time) bool {
	return !r.None() && r.State != stateID && now.Sub(r.RenewedAt) < Life
}

// Describe names the ebb and its restrictions in a sentence.
func (r Record) Describe() string {
	clip := func(text string) string { return words.Clip(text, maxText) }
	var parts []string
	for _, p := range r.Pauses[:min(len(r.Pauses), maxPauses)] {
		part := "a pause"
		if p.Name != "" {
			part = "the pause " + words.Quote(clip(p.Name))
		}
		if p.RequestedBy != "" {
			part += " by " + clip(p.RequestedBy)
		}
		if p.Message != "" {
			part += " (" + clip(p.Message) + ")"
		}
		parts = append(parts, part)
	}
	if len(r.Limits) > 0 {
		parts = append(parts, "limits ("+clip(strings.Join(r.Limits, ", "))+")")
	}
	return fmt.Sprintf("the ebb that is deployed on this cluster (host %s, NATS at %s) has %s", clip(r.Host), clip(r.NATS), strings.Join(parts, ", and "))
}
