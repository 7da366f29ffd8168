package lease

import (
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ebb/ebb/internal/wire"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// A journal's parts are small, since a server may have a low limit on messages. They grow only so that a large commit has few of them.
const (
	smallPart, largePart = 32 << 10, 900 << 10
	fewParts             = 16
)

// journal returns a copy of a commit, as messages to store ahead of it. Each record of a commit replaces an older one, so a commit whose end is lost
// cannot be undone. With its journal it can be completed.
func journal(commit []Message) (parts []Message) {
	var j ebbv1.Journal
	for _, m := range commit {
		body, err := proto.Marshal(m.Body)
		if err != nil {
			return nil // The commit itself fails with the same error.
		}
		entry := &ebbv1.JournalEntry{Subject: m.Subject, Body: &anypb.Any{TypeUrl: string(proto.MessageName(m.Body)), Value: body}}
		if m.TTL > 0 {
			entry.Ttl = durationpb.New(m.TTL)
		}
		j.Entries = append(j.Entries, entry)
	}
	data, _ := proto.Marshal(&j) // Subjects are ASCII, so this cannot fail.
	partSize := min(max(len(data)/fewParts+1, smallPart), largePart)
	for piece := range slices.Chunk(data, partSize) {
		part := &ebbv1.JournalPart{Index: uint32(len(parts)), Count: uint32((len(data) + partSize - 1) / partSize), Data: piece}
		parts = append(parts, Message{Subject: wire.JournalSubject(part.Index), Body: &ebbv1.LogRecord{Record: &ebbv1.LogRecord_Journal{Journal: part}}})
	}
	return parts
}

// ReadJournal returns the commit of which these are all of the journal's parts.
func ReadJournal(parts []*ebbv1.JournalPart) (commit []Message, err error) {
	var data []byte
	for _, part := range parts {
		data = append(data, part.Data...)
	}
	var j ebbv1.Journal
	if err := proto.Unmarshal(data, &j); err != nil {
		return nil, fmt.Errorf("decode the journal: %w", err)
	}
	for _, entry := range j.Entries {
		body, err := entry.Body.UnmarshalNew()
		if err != nil {
			return nil, fmt.Errorf("decode %s in the journal: %w", entry.Subject, err)
		}
		commit = append(commit, Message{entry.Subject, body, entry.Ttl.AsDuration()})
	}
	return commit, nil
}
