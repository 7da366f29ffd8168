package state

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

func allocRecord(a *ebbv1.Alloc) *ebbv1.MirrorRecord {
	return &ebbv1.MirrorRecord{Record: &ebbv1.MirrorRecord_Alloc{Alloc: a}}
}

func same[M proto.Message](a, b M) bool { return proto.Equal(a, b) }

// keyPool has two keys with the same hash, so that a chain includes records with other keys.
func keyPool() []string {
	seen := map[uint32]string{}
	for i := 0; ; i++ {
		key := fmt.Sprint("k", i)
		if twin := seen[hash(key)]; twin != "" {
			return []string{twin, key, "a", "b", "c", "d", "e", "f", "g", "h", "i", "j"}
		}
		seen[hash(key)] = key
	}
}

func TestPackedStoresAnswerAsPlainMapsWould(t *testing.T) {
	pool := keyPool()
	for seed := range uint64(500) {
		random := rand.New(rand.NewPCG(seed, 0))
		pick := func(n int) string { return pool[random.IntN(n)] }
		w, allocs, jobs := NewWorkloads(), map[string]*ebbv1.Alloc{}, map[string]*ebbv1.Job{}
		want := func(what string, got []*ebbv1.Alloc, match func(*ebbv1.Alloc) bool) {
			want := slices.DeleteFunc(slices.SortedFunc(maps.Values(allocs), byID), func(a *ebbv1.Alloc) bool { return !match(a) })
			if !slices.EqualFunc(got, want, same) {
				t.Fatalf("seed %d: %s is %v, want %v", seed, what, got, want)
			}
		}
		for range 200 {
			key, removed := pick(len(pool)), random.IntN(4) == 0
			switch random.IntN(12) {
			case 0:
				want("a node's", w.OnNode(key), func(a *ebbv1.Alloc) bool { return a.NodeId == key })
			case 1:
				want("a job's", w.OfJob(key), func(a *ebbv1.Alloc) bool { return a.JobId == key })
			case 2:
				if !same(w.Alloc(key), allocs[key]) || !same(w.KnownJob(key), jobs[key]) {
					t.Fatalf("seed %d: %s is %v and %v, want %v and %v", seed, key, w.Alloc(key), w.KnownJob(key), allocs[key], jobs[key])
				}
			case 3:
				w.packAll()
			case 4:
				job := &ebbv1.Job{Id: key, Count: random.Uint32N(3)}
				w.Load(&ebbv1.MirrorRecord{Record: &ebbv1.MirrorRecord_Job{Job: job}, Removed: removed}, nil)
				putOrRemove(jobs, key, job, removed)
			default:
				a := &ebbv1.Alloc{Id: key, NodeId: pick(4), JobId: pick(4), State: ebbv1.AllocState_ALLOC_STATE_HEALTHY}
				switch random.IntN(6) {
				case 0:
					a.State = ebbv1.AllocState_ALLOC_STATE_UNREADY
				case 1:
					a.BudgetIds = []string{"budget"}
				}
				r := allocRecord(a)
				if w.IsPacked(r) && !same(allocs[key], a) {
					t.Fatalf("seed %d: %v is taken for %v", seed, a, allocs[key])
				}
				r.Removed = removed
				w.Load(r, nil)
				putOrRemove(allocs, key, a, removed)
			}
			want("all", slices.SortedFunc(w.Allocs(), byID), func(*ebbv1.Alloc) bool { return true })
			want("the budget's", w.OfBudget("budget"), func(a *ebbv1.Alloc) bool { return len(a.BudgetIds) > 0 })
			want("the unhealthy", w.Unhealthy(), func(a *ebbv1.Alloc) bool { return a.State != ebbv1.AllocState_ALLOC_STATE_HEALTHY })
			if got := len(slices.Collect(w.Jobs())); got != len(jobs) {
				t.Fatalf("seed %d: there are %d jobs, want %d", seed, got, len(jobs))
			}
		}
	}
}

func manyAllocs(n int) (records []*ebbv1.MirrorRecord) {
	for i := range n {
		records = append(records, allocRecord(&ebbv1.Alloc{
			Id: fmt.Sprint("alloc-", i), NodeId: fmt.Sprint("node-", i/30), JobId: fmt.Sprint("job-", i/3), State: ebbv1.AllocState_ALLOC_STATE_HEALTHY,
		}))
	}
	return records
}

func TestUnpackedRecordsArePackedAgainInTime(t *testing.T) {
	w, records, now := NewWorkloads(), manyAllocs(repackAbove), time.Now()
	for _, r := range records {
		w.Load(r, nil)
	}
	for _, step := range []struct {
		after   time.Duration
		shelved bool
	}{{0, true}, {repackInterval - time.Second, false}, {repackInterval, true}} {
		for _, r := range records {
			w.Alloc(r.GetAlloc().Id)
		}
		if w.Repack(now.Add(step.after)); w.IsPacked(records[0]) != step.shelved {
			t.Errorf("after %s, shelved is %t", step.after, !step.shelved)
		}
	}
}

// BenchmarkLoad measures a service's first read of 300,000 allocs, once they are decoded.
func BenchmarkLoad(b *testing.B) {
	records := manyAllocs(300_000)
	b.ReportAllocs()
	for b.Loop() {
		w := NewWorkloads()
		for _, r := range records {
			w.Load(r, nil)
		}
	}
}
