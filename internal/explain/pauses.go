package explain

import (
	"fmt"
	"strings"

	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// maxPauseText keeps the blockers of a drain with many pauses short.
const maxPauseText = 200

// Pause returns the blocker for the pauses that hold a drain.
func Pause(pauses []*ebbv1.Pause) *ebbv1.Blocker {
	var sentences []string
	for _, p := range pauses[:min(len(pauses), maxNamed)] {
		sentences = append(sentences, PauseNote(p))
	}
	if more := len(pauses) - maxNamed; more > 0 {
		sentences = append(sentences, "it has "+words.Count(more, "more pause"))
	}
	return &ebbv1.Blocker{Reason: ebbv1.BlockReason_BLOCK_REASON_PAUSED, Since: pauses[0].At, Message: strings.Join(sentences, " | ")}
}

// PauseNote says what a pause holds, who set it and why, and how to lift it.
func PauseNote(p *ebbv1.Pause) string { return pauseSentence(p, "paused") }

// StillPaused is PauseNote for a pause that a resume has not lifted.
func StillPaused(p *ebbv1.Pause) string { return pauseSentence(p, StillPausedWords) }

// NoSuchPause is the warning for a resume whose name no pause has.
func NoSuchPause(name string) string {
	return fmt.Sprintf("%s: there is no pause with the name %s", NoSuchPauseWords, words.Quote(name))
}

// The command line looks for these words in the warnings of a resume.
const (
	StillPausedWords = "still paused"
	NoSuchPauseWords = "nothing was resumed"
)

func pauseSentence(p *ebbv1.Pause, paused string) string {
	subject := "all drains are "
	if p.RequestId != "" {
		subject = "the request is "
	}
	if p.Name != "" {
		paused += " under the name " + words.Quote(p.Name)
	}
	return subject + paused + whoAndWhy(p) + "; " + words.InSentence(resumeCommand(p.RequestId, p.Name)) + " continues"
}

// DescribePause names a pause, who set it and why.
func DescribePause(p *ebbv1.Pause) string {
	text := "the unnamed pause"
	if p.Name != "" {
		text = "the pause " + words.Quote(p.Name)
	}
	if p.RequestId != "" {
		text += " of request " + words.Quote(p.RequestId)
	}
	return text + whoAndWhy(p)
}

func whoAndWhy(p *ebbv1.Pause) (text string) {
	if p.Message != "" {
		text = " (" + words.Clip(p.Message, maxPauseText) + ")"
	}
	return text + By(p.RequestedBy, p.Caller)
}

func resumeCommand(requestID, name string) string {
	command := []string{"ebb", "resume"}
	if requestID != "" {
		command = append(command, "--request", requestID)
	}
	if name != "" {
		command = append(command, "--name", name)
	}
	return words.Command(command...)
}
