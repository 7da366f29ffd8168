package sim

import (
	"bytes"
	"encoding/json"
	"io"
	"sync"
	"time"
)

// journalDelay is how long changes gather, so that writing them does not slow the cluster that is being timed.
const journalDelay = 250 * time.Millisecond

// Journal is a witness that writes each change to w as a line of JSON, soon after it.
func Journal(w io.Writer) func(Change) {
	var gathering, writing sync.Mutex
	var gathered []Change
	write := func() {
		writing.Lock()
		defer writing.Unlock()
		gathering.Lock()
		changes := gathered
		gathered = nil
		gathering.Unlock()
		var lines bytes.Buffer
		for encoder, i := json.NewEncoder(&lines), 0; i < len(changes); i++ {
			_ = encoder.Encode(changes[i])
		}
		_, _ = lines.WriteTo(w)
	}
	return func(c Change) {
		gathering.Lock()
		defer gathering.Unlock()
		if gathered = append(gathered, c); len(gathered) == 1 {
			time.AfterFunc(journalDelay, write)
		}
	}
}
