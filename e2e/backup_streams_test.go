//go:build realcluster

package e2e

import (
	"testing"

	"github.com/ebb/ebb/internal/testenv"
)

// The server stays up throughout, as one that others use must. So the roles' copies of the events outlive the log.
func TestABackupOfTheStreams(t *testing.T) {
	t.Parallel()
	s := newSite(t).ready()
	run := func(comment string) func() {
		return func() {
			testenv.Start(t, s.Path(""), append(s.login("ebb"), "HOME="+s.Path("")), "sh", "-ec", documented(t, comment)).Exits(0)
		}
	}
	restoreAnOlderBackup(s, run("Back up the streams"), run("Restore the streams"))
}
