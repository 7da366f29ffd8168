package nomad

import (
	"testing"

	"github.com/hashicorp/nomad/api"

	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// No CSI plugin and no Consul take part in the tests. These replies follow Nomad's API documentation.

func TestAnExitedAllocHoldsTheStoragePluginsUntilItsCSIClaimIsReleased(t *testing.T) {
	const exited = `[{"ID":"a1","Name":"db.g[2]","TaskGroup":"g","ClientStatus":"complete","Job":{"TaskGroups":[{"Name":"g","Volumes":{
		"data":{"Type":"csi","Source":"disk","PerAlloc":true},"gone":{"Type":"csi","Source":"deregistered"},"logs":{"Type":"host","Source":"logs"}}}]}}]`
	for volumeClaims, want := range map[string][]string{
		`{"WriteAllocs":{"a1":null}}`:              {"db.g[2] has yet to release the CSI volume disk[2]"},
		`{"ReadAllocs":{"a1":{"ID":"a1"}}}`:        {"db.g[2] has yet to release the CSI volume disk[2]"},
		`{"WriteAllocs":{"its-replacement":null}}`: nil,
	} {
		d, _ := serve(t, replies{"/v1/node/n1": {body: `{"ID":"n1"}`}, "/v1/node/n1/allocations": {body: exited}, "/v1/volume/csi/disk[2]": {body: volumeClaims}})
		found, err := d.Inspect(t.Context(), &ebbv1.Node{Id: "n1"})
		if err != nil {
			t.Fatal(err)
		}
		equal(t, "what holds system jobs", found.NeededBefore(ebbv1.Stage_STAGE_SYSTEM), []string(nil))
		equal(t, "what holds the plugins, with "+volumeClaims, found.NeededBefore(ebbv1.Stage_STAGE_STORAGE), want)
		equal(t, "what holds the completion, with "+volumeClaims, found.NeededBefore(ebbv1.Stage_STAGE_EMPTY), want)
	}
}

func TestATrialAsksForTheCSIVolumeOfItsAllocAndNotForItsClaim(t *testing.T) {
	job := parse[api.Job](t, `"ID":"db","TaskGroups":[{"Name":"g","Volumes":{"data":{"Type":"csi","Source":"disk","PerAlloc":true}}}]`)
	trial, err := new(capacityChecker).trialOf(t.Context(), spec{job, job.TaskGroups[0]}, &ebbv1.Alloc{Name: "db.g[2]"}, nil, 1)
	if err != nil {
		t.Fatal(err)
	}
	equal(t, "the trial's volume", trial.group.Volumes["data"], &api.VolumeRequest{Type: "csi", Source: "disk[2]", ReadOnly: true})
	equal(t, "the job's volume", job.TaskGroups[0].Volumes["data"], &api.VolumeRequest{Type: "csi", Source: "disk", PerAlloc: true})
}

func TestAnAllocWithConsulChecksCannotBeRechecked(t *testing.T) {
	for services, passing := range map[string]bool{
		`[{"Provider":"consul","Checks":[{"Type":"http"}]}]`: false,
		`[{"Provider":"consul"}]`:                            true,
	} {
		d, _ := serve(t, replies{"/v1/allocation/a1": {body: `{"TaskGroup":"g","TaskStates":{"t":{"State":"running"}},
			"Job":{"TaskGroups":[{"Name":"g","Migrate":{"HealthCheck":"checks"},"Tasks":[{"Name":"t","Services":` + services + `}]}]}}`}})
		if found := (&healthChecker{client: d.client}).recheck(t.Context(), "a1"); found.passing != passing || found.uncheckable == passing {
			t.Errorf("with %s: %+v", services, found)
		}
	}
}
