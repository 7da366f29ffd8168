package notifier_test

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/ebb/ebb/internal/wire"
)

func TestADeadTargetHoldsUpNobodyAndGetsItsNoticesAfterARestart(t *testing.T) {
	r := newRig(t)
	dead, healthy := r.newTarget(http.StatusNotFound), r.newTarget(0)
	const policy = "notify: [{name: dead, url: %q}, {name: healthy, url: %q}]"
	r.emit(wire.DrainComplete, "history")
	p := r.start(policy, dead.url, healthy.url)
	r.emit(wire.DrainComplete, "n1")
	r.emit(wire.DrainCancelled, "unwanted")
	r.emit(wire.DrainFailed, "n2")
	r.await("[n1 n2]", healthy.nodes)
	r.await("with 2 notices waiting: 404 Not Found: cannot POST [hidden]", r.note)
	r.await("ebb_notify_target_failing dead 1\nebb_notify_target_failing healthy 0", p.metrics)
	r.await("ebb_notices_waiting dead 2", p.metrics)

	p.stop()
	r.emit(wire.DrainComplete, "n3")
	dead.refusal.Store(0)
	r.start(policy, dead.url, healthy.url)
	r.await("[n1 n2 n3]", dead.nodes)
	r.await("[n1 n2 n3]", healthy.nodes)
	r.await("", r.note)
	if ids := dead.idsOf("n1"); len(ids) < 2 || len(slices.Compact(ids)) != 1 || ids[0] == dead.idsOf("n2")[0] {
		t.Errorf("the ids of n1 are %v, and those of n2 %v", dead.idsOf("n1"), dead.idsOf("n2"))
	}
}

func TestTwoNotifiersKeepTheOrder(t *testing.T) {
	r := newRig(t)
	hook := r.newTarget(http.StatusServiceUnavailable)
	r.start("notify: {url: %q}", hook.url)
	r.start("notify: {url: %q}", hook.url)
	var nodes []string
	for i := range 50 {
		nodes = append(nodes, fmt.Sprint("n", i))
	}
	r.emit(wire.DrainComplete, nodes...)
	r.await("50 notices waiting", r.note)
	if sent := hook.idsOf("n1"); len(sent) > 0 {
		t.Error("the second notice was sent before the first had arrived")
	}
	hook.refusal.Store(0)
	r.await(fmt.Sprint(nodes), hook.nodes)
}

func TestANotifierThatIsCutOffLeavesItsNoticeToAnother(t *testing.T) {
	r := newRig(t)
	down, up := r.newTarget(http.StatusBadGateway), r.newTarget(0)
	first := r.start("notify: {name: hook, url: %q}", down.url)
	r.emit(wire.DrainComplete, "n1", "n2")
	r.await("502", r.note)
	r.start("notify: {name: hook, url: %q}", up.url)
	first.nc.Close()
	r.await("[n1 n2]", up.nodes)
}

func TestANoticeWhoseContentIsRefusedIsDroppedAndReported(t *testing.T) {
	r := newRig(t)
	hook := r.newTarget(0)
	p := r.start("notify: {name: hook, url: %q}", hook.url)
	r.emit(wire.DrainComplete, "poison", "n2")
	r.await("[n2]", hook.nodes)
	r.await("has dropped 1 notice that the target hook refused", r.note)
	r.await("ebb_notices_total dropped hook 1\nebb_notices_total retried hook 2", p.metrics)
}

func TestAReloadLosesNoBacklogAndReplaysNoHistory(t *testing.T) {
	r := newRig(t)
	hook := r.newTarget(http.StatusUnauthorized)
	p := r.start("{}")
	p.reload("notify: {name: old, url: %q, events: drain.complete}", hook.url)
	r.emit(wire.DrainComplete, "n1")
	r.emit(wire.DrainFailed, "history")
	r.emit(wire.DrainComplete, "n2")
	r.await("401", r.note)

	p.reload("{}")
	r.await("the notify target old has left the policy with notices undelivered", r.note)
	if strings.Contains(p.metrics(), "old") {
		t.Errorf("the metrics still have the target:\n%s", p.metrics())
	}
	consumer, err := r.js.Consumer(t.Context(), string(wire.Events), "ebb-notify-old")
	if r.must(err); consumer.CachedInfo().Config.InactiveThreshold == 0 {
		t.Error("NATS would keep the consumer for ever")
	}

	hook.refusal.Store(0)
	p.reload("notify: {name: old, url: %q, events: [drain.complete, drain.failed]}", hook.url)
	r.emit(wire.DrainFailed, "n3")
	r.await("[n1 n2 n3]", hook.nodes)
	r.await("", r.note)
}

func TestAMissingSecretShowsBeforeTheFirstNoticeAndLosesNone(t *testing.T) {
	r := newRig(t)
	hook, path := r.newTarget(0), filepath.Join(t.TempDir(), "url")
	r.start("notify: {url: {file: %q}}", path)
	r.await("no such file", r.note)
	r.emit(wire.DrainComplete, "n1")
	r.await("1 notice waiting", r.note)
	r.must(os.WriteFile(path, []byte(hook.url+"\n"), 0o600))
	r.await("[n1]", hook.nodes)
}
