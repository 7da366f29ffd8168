package nomad

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/testing/protocmp"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// parse reads the members of an object in Nomad's JSON, so that the names of fields are tested too.
func parse[T any](t *testing.T, members ...string) *T {
	t.Helper()
	value, text := new(T), "{"+strings.Join(members, ",")+"}"
	if err := json.Unmarshal([]byte(text), value); err != nil {
		t.Fatalf("%s: %v", text, err)
	}
	return value
}

func equal(t *testing.T, what string, got, want any) {
	t.Helper()
	if diff := cmp.Diff(want, got, protocmp.Transform()); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func TestTheStateOfAnAlloc(t *testing.T) {
	const (
		good, bad, unjudged = `"DeploymentStatus":{"Healthy":true}`, `"DeploymentStatus":{"Healthy":false}`, `"DeploymentStatus":null`
		migrating           = `,"DesiredTransition":{"Migrate":true}`
	)
	for _, c := range []struct{ client, desired, rest, want string }{
		{"pending", "run", unjudged, "unready"},
		{"running", "run", unjudged, "unready"},
		{"running", "run", good, "healthy"},
		{"running", "run", good + `,"DesiredTransition":{"Migrate":null}`, "healthy"},
		{"running", "run", good + `,"TaskStates":{"a":{"State":"running","Restarts":3}}`, "healthy"},
		{"running", "run", good + `,"TaskStates":{"a":{"State":"running"},"poststop":{"State":"pending"}}`, "healthy"},
		{"running", "run", good + `,"TaskStates":{"a":{"State":"running"},"b":{"State":"pending","Restarts":1}}`, "unready"},
		{"pending", "run", good, "unready"},
		{"unknown", "run", good, "unready"},
		{"running", "run", bad, "bad"},
		{"running", "run", good + migrating, "stopping"},
		{"running", "stop", good, "stopping"},
		{"running", "evict", bad, "stopping"},
		{"pending", "stop", unjudged, "stopping"},
		{"failed", "run", good + `,"TaskStates":{"a":{"State":"dead"},"b":{"State":"running"}}`, "stopping"},
		{"failed", "run", good + `,"TaskStates":{"a":{"State":"dead"}}`, "exited"},
		{"failed", "run", good + `,"TaskStates":{"a":{"State":"dead"},"poststop":{"State":"pending"}}`, "stopping"},
		{"running", "run", good + `,"DesiredTransition":{"Migrate":true,"Reschedule":true}`, "healthy"},
		{"complete", "stop", good + migrating, "exited"},
		{"lost", "stop", good, "vanished"},
	} {
		a := parse[alloc](t, `"ClientStatus":"`+c.client+`"`, `"DesiredStatus":"`+c.desired+`"`, c.rest)
		if got := words.Enum(a.state()); got != c.want || a.live() != (c.want != "exited" && c.want != "vanished") {
			t.Errorf("%s, desired %s, %s: is %s with live %t, want %s", c.client, c.desired, c.rest, got, a.live(), c.want)
		}
	}
}

func TestOnlyAnUnreadyAllocTakesItsTimestampFromNomad(t *testing.T) {
	a := parse[alloc](t, `"ID":"a2","Name":"web.api[0]","Namespace":"prod","JobID":"web","TaskGroup":"api","NodeID":"n1"`,
		`"ClientStatus":"running","DesiredStatus":"run","PreviousAllocation":"a1","DeploymentStatus":{"Canary":true},"ModifyTime":7000000000`)
	want := &ebbv1.Alloc{
		Id: "a2", Name: "web.api[0]", NodeId: "n1", JobId: "prod/web/api", Canary: true, Replaces: "a1",
		State: ebbv1.AllocState_ALLOC_STATE_UNREADY, Since: timestamppb.New(time.Unix(7, 0)),
	}
	equal(t, "unready", a.record(), want)
	a.DesiredStatus = "stop"
	want.State, want.Since = ebbv1.AllocState_ALLOC_STATE_STOPPING, nil
	equal(t, "stopping", a.record(), want)
}

func TestEachTaskGroupIsAJob(t *testing.T) {
	j := parse[job](t, `"ID":"shop","Namespace":"prod","Type":"service","JobModifyIndex":7,"TaskGroups":[
		{"Name":"api","Count":5,"Migrate":{"MaxParallel":2},"Tasks":[{"KillTimeout":5000000000,"CSIPluginConfig":null}]},
		{"Name":"disks","Count":1,"Tasks":[{"CSIPluginConfig":{"ID":"ebs"}},{}]}]`)
	const service = ebbv1.Class_CLASS_SERVICE
	want := []*ebbv1.Job{
		{Id: "prod/shop/api", Name: "prod/shop.api", Class: service, Count: 5, MaxParallel: 2, Grace: durationpb.New(5 * time.Second)},
		{Id: "prod/shop/disks", Name: "prod/shop.disks", Class: service, Count: 1, MaxParallel: 1, Grace: durationpb.New(0), StoragePlugin: true},
	}
	for _, record := range want {
		record.Version, record.SpecId = "7", "prod/shop/"
	}
	equal(t, "two groups", j.records(), want)

	j.TaskGroups, want[0].Name, want[0].SpecId = j.TaskGroups[:1], "prod/shop", ""
	equal(t, "a lone group", j.records(), want[:1])

	j.Stop, want[0].Count = true, 0
	equal(t, "a stopped job", j.records(), want[:1])
}

func TestWhichGroupsSurge(t *testing.T) {
	for _, c := range []struct {
		setting, group string
		surge          uint32
		warning        string
	}{
		{"2", `"Name":"g"`, 2, ""},
		{" 30 % ", `"Name":"g"`, 2, ""},
		{"4000000000%", `"Name":"g"`, 5, ""},
		{"0", `"Name":"g"`, 0, ""},
		{"100%", `"Scaling":{"Max":7}`, 2, ""},
		{"1", `"Scaling":{"Max":5}`, 0, "max of its scaling policy"},
		{"1", `"Volumes":{"data":{"AccessMode":"single-node-writer"}}`, 0, "data takes one writer"},
		{"1", `"Volumes":{"data":{"ReadOnly":true},"shared":{"AccessMode":"multi-node-multi-writer"}}`, 1, ""},
		{"true", `"Name":"g"`, 0, `"true", which is neither`},
		{"-1", `"Name":"g"`, 0, `"-1", which is neither`},
		{"%", `"Name":"g"`, 0, `"%", which is neither`},
	} {
		record := parse[job](t, `"Meta":{"ebb.surge":"`+c.setting+`"},"TaskGroups":[{"Count":5,`+c.group+`}]`).records()[0]
		if warnings := strings.Join(record.Warnings, ""); record.Surge != c.surge || !strings.Contains(warnings, c.warning) || c.warning == "" && warnings != "" {
			t.Errorf("%q with %s: got %v", c.setting, c.group, record)
		}
	}
}

func TestAGroupIsFoundByItsID(t *testing.T) {
	key := jobKey{"prod", "a/b %2F"}
	if got, group := parseGroupID(key.groupID("c/d")); got != key || group != "c/d" {
		t.Errorf("got %v and %q", got, group)
	}
}

func TestSlashesInNamesDoNotMergeJobs(t *testing.T) {
	if a, b := (jobKey{"prod", "cron/periodic-1"}).groupID("run"), (jobKey{"prod", "cron"}).groupID("periodic-1/run"); a == b {
		t.Errorf("both are %s", a)
	}
}

func TestTheClassOfAJob(t *testing.T) {
	for kind, want := range map[string]string{"service": "service", "batch": "batch", "sysbatch": "batch", "system": "system", "novel": "service"} {
		equal(t, kind, words.Enum((&job{Type: kind}).class()), want)
	}
}

func TestMetaTunesAJobAndBadMetaNeverWidensItsBudget(t *testing.T) {
	for _, c := range []struct {
		migrate, jobMeta, groupMeta string
		maxParallel                 uint32
		order                       int32
		warning                     string
	}{
		{"3", ``, ``, 3, 0, ""},
		{"3", `"ebb.max-parallel":" 5 ","ebb.order":"-2"`, ``, 5, -2, ""},
		{"3", `"ebb.max-parallel":"5","ebb.order":"7"`, `"ebb.max-parallel":"0"`, 0, 7, ""},
		{"3", `"ebb.max-parallel":"5"`, `"ebb.max-parallel":"25%"`, 1, 0, `ebb.max-parallel is "25%", which is not a count; using 1`},
		{"3", `"ebb.max-parallel":"-1"`, ``, 1, 0, `ebb.max-parallel is "-1", which is not a count; using 1`},
		{"3", `"ebb.max-parallel":"4294967298"`, ``, 1, 0, `ebb.max-parallel is "4294967298", which is not a count; using 1`},
		{"0", `"ebb.max-parallel":""`, ``, 0, 0, `ebb.max-parallel is "", which is not a count; using 0`},
		{"3", ``, `"ebb.order":"last"`, 3, 0, `ebb.order is "last", which is not a whole number; using 0`},
	} {
		got := parse[job](t, `"Meta":{`+c.jobMeta+`}`, `"TaskGroups":[{"Meta":{`+c.groupMeta+`},"Migrate":{"MaxParallel":`+c.migrate+`}}]`).records()[0]
		equal(t, c.jobMeta+" under "+c.groupMeta,
			[]any{got.MaxParallel, got.Order, strings.Join(got.Warnings, "\n")}, []any{c.maxParallel, c.order, c.warning})
	}
}

func TestGraceIsTheLongestThatAGroupTakesToExit(t *testing.T) {
	for members, want := range map[string]time.Duration{
		`"ShutdownDelay":10,"Tasks":[{"KillTimeout":5,"ShutdownDelay":2}]`:                                  17,
		`"Tasks":[{"KillTimeout":30},{"KillTimeout":5,"Lifecycle":null}]`:                                   30,
		`"Tasks":[{"KillTimeout":30},{"KillTimeout":5,"Leader":true}]`:                                      35,
		`"Tasks":[{"KillTimeout":30},{"KillTimeout":20},{"KillTimeout":5,"Lifecycle":{"Hook":"poststop"}}]`: 35,
	} {
		equal(t, members, parse[group](t, members).grace(), want)
	}
}

func TestTheRecordOfANode(t *testing.T) {
	for members, want := range map[string]*ebbv1.Node{
		`"ID":"n1","Name":"client1","DrainStrategy":null,"LastDrain":null`: {Id: "n1", Name: "client1"},
		`"NodePool":"gpu","Meta":{"pool":"x","connect.log_level":"info"}`:  {Labels: map[string]string{"pool": "gpu", "meta.pool": "x"}},
		`"Drivers":{"docker":{"Detected":true},"java":{},"exec":{"Detected":true,"Healthy":true}}`: {Conditions: []*ebbv1.Condition{
			{Type: "DriverUnhealthy", Status: "True"}, {Type: "DriverUnhealthy.docker", Status: "True"},
		}, Obstacles: []string{"the unhealthy task driver docker", "the unhealthy task driver java"}},
		`"HTTPAddr":"[fd00::7]:4646"`: {Address: "fd00::7"},
		`"NodeResources":{"Cpu":{"CpuShares":4000},"Memory":{"MemoryMB":8192}},"ReservedResources":{"Cpu":{"CpuShares":500},"Memory":{"MemoryMB":192}}`: {
			Resources: &ebbv1.Resources{Cpu: 3500, MemoryMib: 8000},
		},
		`"Status":"initializing"`:              {Unready: true},
		`"Status":"down"`:                      {Down: true},
		`"Status":"disconnected"`:              {Down: true},
		`"SchedulingEligibility":"ineligible"`: {Cordoned: true},
		`"Drain":true`:                         {ClusterDraining: true},
		`"DrainStrategy":{"Deadline":1}`:       {ClusterDraining: true},
		`"Drain":true,"LastDrain":{"Meta":{"ebb.drain":"d1"},"StartedAt":"1970-01-01T00:00:07Z"}`: {MarkedDrainId: "d1", MarkedAt: timestamppb.New(time.Unix(7, 0))},
		`"Attributes":{"unique.platform.aws.instance-id":"i-1"}`:                                  {ProviderId: "i-1"},
	} {
		want.Version = "0"
		equal(t, members, parse[node](t, `"Status":"ready","SchedulingEligibility":"eligible"`, members).record(), want)
	}
}

func TestTheMissingPermissionsOfAToken(t *testing.T) {
	const nodes, all = `"Node":{"Policy":"write"}`, `"list-jobs","read-job","alloc-lifecycle"`
	in := func(namespace, capabilities string) string {
		return `"Namespaces":[{"Name":"` + namespace + `","Capabilities":[` + capabilities + `]}]`
	}
	for _, c := range []struct {
		policies []string
		want     string
	}{
		{nil, `node:write; list-jobs, read-job, alloc-lifecycle in namespace "*"`},
		{[]string{nodes + "," + in("*", all)}, ""},
		{[]string{nodes, `"Node":null,` + in("*", `"list-jobs"`), in("*", `"read-job","alloc-lifecycle"`)}, ""},
		{[]string{`"Node":{"Policy":"read"}`, in("*", all)}, "node:write"},
		{[]string{nodes, `"Node":{"Policy":"deny"}`, in("*", all)}, "node:write"},
		{[]string{nodes, in("default", all)}, `list-jobs, read-job, alloc-lifecycle in namespace "*"`},
		{[]string{nodes, in("*", all), in("prod-*", `"list-jobs"`)}, `read-job, alloc-lifecycle in namespace "prod-*"`},
		{[]string{nodes, in("*", all), in("hr", all), in("hr", `"deny"`)}, `list-jobs, read-job, alloc-lifecycle in namespace "hr"`},
	} {
		var policies []rules
		for _, policy := range c.policies {
			policies = append(policies, *parse[rules](t, policy))
		}
		equal(t, strings.Join(c.policies, " + "), strings.Join(missingPermissions(policies), "; "), c.want)
	}
}
