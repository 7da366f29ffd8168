//go:build realcluster

package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/ebb/ebb/internal/testenv"
)

// oldestNATS is a server of the oldest series that ebb supports. Like any other server here, e2e/real-clusters installs it.
var oldestNATS = releasedNATS("2.12.15")

func init() { natsKinds = append(natsKinds, oldestNATS) }

// releasedNATS returns a released version of the NATS server, set up as docs/reference/nats.md says.
func releasedNATS(version string) natsKind {
	return natsKind{version, func(s *stack) *testenv.Process {
		accounts, err := os.ReadFile(testenv.Source("internal/natsd/accounts.conf"))
		testenv.Check(s, err)
		testenv.Check(s, os.MkdirAll(s.Path(testenv.Secrets), 0o700))
		var env []string
		for user, variable := range map[string]string{"ebb": "EBB", "observer": "EBB_OBSERVER", "requester": "EBB_REQUESTER", "operator": "EBB_OPERATOR"} {
			testenv.Check(s, os.WriteFile(s.Path(testenv.Secrets+"/"+user), []byte("for-"+user), 0o600))
			env = append(env, variable+"_PASSWORD=for-"+user)
		}
		config := fmt.Appendf(nil, "listen: %q\njetstream {store_dir: %q, sync_interval: always}\n%s", s.Listen, s.Path(natsData), accounts)
		testenv.Check(s, os.WriteFile(s.Path("nats.conf"), config, 0o600))
		return testenv.Start(s, s.Path(""), env, "nats-server-"+version, "-c", "nats.conf")
	}}
}

func TestAServerWithoutAtomicBatchesIsRefusedInOneLine(t *testing.T) {
	t.Parallel()
	s, _ := newStackOn(t, releasedNATS("2.11.17"))
	for _, command := range []string{"serve --cluster sim --log-level error --nats nats://" + s.Listen, "serve coordinator --log-level error", "status --user ebb"} {
		stderr := s.ebb(command).Exits(1).Says("the server is version 2.11.17, and ebb needs NATS 2.12 or later").Stderr()
		equal(s, "the lines of ebb "+command, strings.Count(stderr, "\n"), 1)
	}
	account, err := s.storage.jetStream().AccountInfo(s.Context())
	testenv.Check(s, err)
	equal(s, "the streams that were created", account.Streams, 0)
}
