package testenv

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"
)

// ServingLog is a file in which tasks themselves record when they start and stop serving. It does not depend on Nomad's health checks.
type ServingLog struct {
	tb   testing.TB
	path string
}

// NewServingLog returns an empty log.
func NewServingLog(tb testing.TB) ServingLog {
	l := ServingLog{tb, filepath.Join(tb.TempDir(), "serving")}
	writeFile(tb, l.path, "")
	return l
}

// Write makes a job's main task one that writes to the log, and that serves after a delay.
func (l ServingLog) Write(job *api.Job, delay time.Duration) {
	script := fmt.Sprintf(`sleep %f; trap 'echo down >>%[2]s; exit' INT TERM; echo up >>%[2]s; while :; do sleep 0.2; done`, delay.Seconds(), l.path)
	job.TaskGroups[0].Tasks[0].Config = ShellTask("", script).Config
}

// Counts is how many copies served after each change so far.
func (l ServingLog) Counts() (counts []int) {
	l.tb.Helper()
	text, err := os.ReadFile(l.path)
	Check(l.tb, err)
	serving := 0
	for word := range strings.FieldsSeq(string(text)) {
		if word == "up" {
			serving++
		} else {
			serving--
		}
		counts = append(counts, serving)
	}
	return counts
}

// Await waits until the log has at least this many changes.
func (l ServingLog) Await(changes int) {
	l.tb.Helper()
	Await(l.tb, fmt.Sprint(changes, " changes in what serves"), func() bool { return len(l.Counts()) >= changes })
}
