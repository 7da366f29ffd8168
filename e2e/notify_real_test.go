//go:build realcluster

package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/ebb/ebb/internal/testenv"
)

// gets waits until the hook has as many notices as texts are given, and checks that each has its text.
func (h *hook) gets(texts ...string) {
	h.tb.Helper()
	testenv.Await(h.tb, "the notices "+fmt.Sprint(texts), func() bool { return h.notices() != "" && strings.Count(h.notices(), "\n")+1 >= len(texts) })
	for i, notice := range strings.Split(h.notices(), "\n") {
		if i >= len(texts) || !strings.Contains(notice, texts[i]) {
			h.tb.Fatalf("the notices are\n%s\nwant %q", h.notices(), texts)
		}
	}
}

func TestNomadANoticeArrivesAfterItsTargetWasDownAcrossARestart(t *testing.T) {
	s, _ := onNomad(t)
	inventory, chat := newHook(s), newHook(s)
	inventory.down.Store(true)
	s.cluster.Run(web, "n1", "n2")
	s.configure(fmt.Sprintf(`notify:
  - {name: inventory, url: %q, events: [drain.started, drain.complete, drain.revoked, node.overdue]}
  - {name: chat, url: %q, format: slack}`, inventory.url, chat.url))
	s.statusOutputSays("run 'ebb serve notifier'")
	s.start("notifier --config policy.yaml")
	s.ready()

	s.ebb("drain n1 --id patch -m <!channel> --hold-until restored --return-timeout 1s --detach").Exits(0)
	chat.gets("request patch", "n1: did not return: the node was not back within 1s")
	s.statusOutputSays("the notify target inventory has been failing", "3 notices waiting: no answer from 127.0.0.1")
	page := s.monitor.metricsSay("notifier", `ebb_notify_target_failing{target="inventory"} 1`, `ebb_notify_target_failing{target="chat"} 0`)
	for _, shown := range []string{page, s.output("status --json"), s.services["notifier"].Stderr(), s.services["coordinator"].Stderr()} {
		equal(s, "whether a URL is shown", strings.Contains(shown, "SECRET"), false)
	}

	s.terminate("notifier", "coordinator", "nodewatcher", "jobwatcher", "deadline", "bridge")
	s.terminate("nats")
	s.start("nats", "notifier --config policy.yaml", "coordinator --config policy.yaml", "nodewatcher", "jobwatcher", "deadline")
	s.services["bridge"] = s.cluster.StartBridge(s.Ebb)
	s.ready()
	s.ebb("restore n1").Exits(0)
	inventory.down.Store(false)
	inventory.gets("ebb.drain.started n1", "ebb.drain.complete n1", "ebb.node.overdue n1", "ebb.drain.revoked n1")
	chat.gets("&lt;!channel&gt;", "did not return")
	s.monitor.metricsSay("notifier", `ebb_notify_target_failing{target="inventory"} 0`, `ebb_notices_waiting{target="inventory"} 0`)
}
