package nomad

import (
	"fmt"
	"strings"
	"testing"

	"github.com/ebb/ebb/internal/driver"
	"github.com/ebb/ebb/internal/words"
)

func allocJSON(id, jobID, status string, index int) string {
	return fmt.Sprintf(`{"ID":%q,"Namespace":"ns","JobID":%q,"TaskGroup":"g","ClientStatus":%q,"DesiredStatus":"run","ModifyIndex":%d}`,
		id, jobID, status, index)
}

func jobJSON(id, group string, count, index int) string {
	return fmt.Sprintf(`{"ID":%q,"Namespace":"ns","Type":"service","TaskGroups":[{"Name":%q,"Count":%d}],"JobModifyIndex":%d}`,
		id, group, count, index)
}

func nodeJSON(id, status string, index int) string {
	return fmt.Sprintf(`{"ID":%q,"Status":%q,"SchedulingEligibility":"eligible","ModifyIndex":%d}`, id, status, index)
}

func array(items ...string) string { return "[" + strings.Join(items, ",") + "]" }

func summary(r driver.Report) string {
	var parts []string
	for _, n := range r.Nodes {
		parts = append(parts, fmt.Sprintf("%s down=%t", n.Id, n.Down))
	}
	for _, j := range r.Jobs {
		parts = append(parts, fmt.Sprintf("%s x%d", j.Id, j.Count))
	}
	for _, a := range r.Allocs {
		parts = append(parts, a.Id+" "+words.Enum(a.State))
	}
	for _, ids := range [][]string{r.DeletedNodes, r.DeletedJobs, r.DeletedAllocs} {
		for _, id := range ids {
			parts = append(parts, "-"+id)
		}
	}
	return strings.Join(parts, ", ")
}

type trackerFixture struct {
	*testing.T
	tracker *tracker
}

// listed has read lists at index 100. Their second pages, and the job web, had changed at 110 by the time they were read.
// The job of the alloc "orphan" was purged between the lists, and the job "late" is in none.
func listed(t *testing.T) trackerFixture {
	t.Helper()
	d, _ := serve(t, replies{
		"/v1/allocations":   {index: "100", nextPage: "2", body: array(allocJSON("a1", "web", "running", 90), allocJSON("orphan", "purged", "running", 90))},
		"/v1/allocations#2": {index: "110", body: array(allocJSON("a2", "web", "complete", 110))},
		"/v1/nodes":         {index: "100", nextPage: "2", body: array(nodeJSON("n1", "ready", 90))},
		"/v1/nodes#2":       {index: "110", body: array(nodeJSON("n2", "down", 110))},
		"/v1/node/n1":       {body: nodeJSON("n1", "ready", 90)},
		"/v1/node/n2":       {body: nodeJSON("n2", "down", 110)},
		"/v1/jobs":          {index: "100", body: `[{"ID":"web","Namespace":"ns","JobModifyIndex":90}]`},
		"/v1/job/web":       {body: jobJSON("web", "g", 3, 110)},
		"/v1/job/late":      {body: jobJSON("late", "g", 1, 120)},
	})
	d.client.version.Store(numericPageTokens)
	r := trackerFixture{t, newTracker(d)}
	full, err := r.tracker.relist(t.Context())
	if err != nil || full.Full == nil {
		t.Fatalf("the lists give %v, %v", full, err)
	}
	equal(t, "the lists", summary(full), "n1 down=false, n2 down=true, ns/web/g x3, a1 unready, a2 exited")
	return r
}

// applyEvent applies an event, and checks what is reported.
func (r trackerFixture) applyEvent(index int, kind, payload, want string) {
	r.Helper()
	f := parse[frame](r.T, fmt.Sprintf(`"Index":%d,"Events":[{"Type":%q,"Payload":{%s}}]`, index, kind, payload))
	report, err := r.tracker.apply(r.Context(), *f)
	if err != nil {
		r.Fatal(err)
	}
	equal(r.T, fmt.Sprintf("%s at %d", kind, index), summary(report), want)
}

func TestAnOlderEventNeverReplacesWhatWasListed(t *testing.T) {
	r := listed(t)
	for _, index := range []int{80, 100} {
		r.applyEvent(index, "AllocationUpdated", `"Allocation":`+allocJSON("collected", "web", "running", index), "")
		r.applyEvent(index, "NodeRegistration", `"Node":`+nodeJSON("collected", "ready", index), "")
		r.applyEvent(index, "JobRegistered", `"Job":`+jobJSON("collected", "g", 1, index), "")
	}

	// These are newer than the lists, and older than the entries in them.
	r.applyEvent(105, "AllocationUpdated", `"Allocation":`+allocJSON("a2", "web", "running", 105), "")
	r.applyEvent(106, "NodeRegistration", `"Node":`+nodeJSON("n2", "ready", 106), "")
	r.applyEvent(107, "JobRegistered", `"Job":`+jobJSON("web", "g", 9, 107), "")
	r.applyEvent(108, "JobDeregistered", `"Deleted":true,"Job":`+jobJSON("web", "g", 9, 107), "")
}

func TestANewerEventIsReportedByItsPayloadWhateverItsType(t *testing.T) {
	r := listed(t)
	r.applyEvent(101, "PlanResult", `"Allocation":`+allocJSON("a1", "web", "complete", 101), "a1 exited")
	r.applyEvent(102, "AllocationUpdated", `"Node":`+nodeJSON("n1", "down", 102), "n1 down=true")
	r.applyEvent(111, "NodeDrain", `"Node":`+nodeJSON("n2", "ready", 111), "n2 down=false")
	r.applyEvent(112, "AllocationUpdated", `"Job":`+jobJSON("web", "g", 4, 112), "ns/web/g x4")
}

func TestAGroupThatIsDroppedFromAJobIsDeleted(t *testing.T) {
	listed(t).applyEvent(120, "JobRegistered", `"Job":`+jobJSON("web", "renamed", 3, 120), "ns/web/renamed x3, -ns/web/g")
}

func TestAPurgeDeletesTheAllocsThatHadNotExited(t *testing.T) {
	r := listed(t)
	r.applyEvent(120, "PlanResult", `"Allocation":`+allocJSON("a3", "web", "pending", 120), "a3 unready")
	r.applyEvent(121, "PlanResult", `"Allocation":`+allocJSON("a4", "web", "pending", 121), "a4 unready")
	r.applyEvent(122, "AllocationUpdated", `"Allocation":`+allocJSON("a4", "web", "failed", 122), "a4 exited")
	purge := `"Deleted":true,"Job":` + jobJSON("web", "g", 3, 110)
	r.applyEvent(123, "JobDeregistered", purge, "-ns/web/g, -a1, -a3")
	r.applyEvent(123, "JobDeregistered", purge, "")
}

func TestAnAllocIsReportedWithItsJobOrDeletedIfTheJobIsGone(t *testing.T) {
	r := listed(t)
	r.applyEvent(120, "PlanResult", `"Allocation":`+allocJSON("b1", "late", "pending", 120), "ns/late/g x1, b1 unready")
	r.applyEvent(121, "PlanResult", `"Allocation":`+allocJSON("c1", "purged", "pending", 121), "c1 unready, -c1")
}

func TestANodeIsDeletedOnlyByADeregistrationSinceTheList(t *testing.T) {
	r := listed(t)
	r.applyEvent(80, "NodeDeregistration", `"Node":`+nodeJSON("n1", "down", 70), "")
	// The payload is the node as it last was, so its own index is old.
	r.applyEvent(120, "NodeDeregistration", `"Node":`+nodeJSON("n1", "ready", 90), "-n1")
}
