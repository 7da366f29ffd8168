//go:build realcluster

package e2e

import (
	"testing"

	"github.com/ebb/ebb/internal/testenv"
)

// The server stays up throughout, as a shared server must. So the copies of the events in the roles' accounts are not restored with the log.
func TestABackupOfTheStreams(t *testing.T) {
	t.Parallel()
	for _, kind := range natsKinds {
		t.Run(kind.name, func(t *testing.T) {
			t.Parallel()
			s, _ := newStackOn(t, kind)
			run := func(comment string) func() {
				return func() {
					testenv.Start(t, s.Path(""), append(s.login("ebb"), "HOME="+s.Path("")), "sh", "-ec", documented(t, comment)).Exits(0)
				}
			}
			restoreAnOlderBackup(s, run("Back up the streams"), run("Restore the streams"))
		})
	}
}
