package sim_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"drover/internal/pve/sim"
)

func TestCloneStages(t *testing.T) {
	c := start(t, sim.Config{Templates: []sim.Template{{VMID: 9000, Config: map[string]string{"tags": "base"}}}})
	accepted, stub, moved := c.PauseClones(sim.CloneAccepted), c.PauseClones(sim.CloneStub), c.PauseClones(sim.CloneMoved)
	upid := c.ok("POST "+template+"/clone", "newid=100&name=worker&pool=drover&target=pve2")
	assert.Regexp(t, `^UPID:pve1:[0-9A-F]{8}:[0-9A-F]{8}:[0-9A-F]{8}:qmclone:9000:root@pam!admin:$`, upid)
	c.awaitPaused(1)
	assert.Equal(t, "100", c.ok("GET /cluster/nextid"))

	accepted()
	c.until(func() bool { return c.resource(100) != nil })
	config := c.get(vm100 + "/config")
	delete(config, "digest")
	assert.Equal(t, map[string]any{"lock": "clone", "description": "qmclone temporary file"}, config)
	c.fails("500 VM is locked (clone)", "PUT "+vm100+"/config", "cores=2")
	c.fails("500 can't lock file '/var/lock/qemu-server/lock-9000.conf' - got timeout", "PUT "+template+"/config", "cores=2")

	stub()
	c.until(func() bool { return c.resource(100)["node"] == "pve2" })
	assert.Nil(t, c.as(c.Token()).resource(100))

	moved()
	require.Equal(t, "OK", c.wait(upid))
	config = c.as(c.Token()).get("/nodes/pve2/qemu/100/config")
	assert.Subset(t, config, map[string]any{"name": "worker", "tags": "base", "scsi0": "ceph:base-9000-disk-0/vm-100-disk-0,size=10G"})
	assert.NotContains(t, config, "template")
	assert.NotEqual(t, c.get(template + "/config")["net0"], config["net0"])
	c.ends("base volume 'ceph:base-9000-disk-0' is still in use by linked cloned", "DELETE "+template)
}

func TestCloneRefusals(t *testing.T) {
	c := start(t, sim.Config{
		Storages: []sim.Storage{
			{Name: "ceph", Type: "rbd"}, {Name: "thick", Type: "lvm"}, {Name: "off", Type: "dir", Disabled: true},
			{Name: "far", Type: "dir", Nodes: []string{"pve3"}},
		},
		Templates: []sim.Template{{VMID: 9000}, {VMID: 9001, Storage: "thick"}},
	})
	for form, want := range map[string]string{
		"newid=100&pool=x":                           "403 Permission check failed (pool 'x' does not exist)",
		"newid=100&target=x":                         "500 no such cluster node 'x'",
		"newid=100&full=1&storage=off":               "500 storage 'off' is disabled",
		"newid=100&full=1&storage=far":               "500 storage 'far' is not available on node 'pve1'",
		"newid=100&full=1&storage=thick&target=pve2": "500 can't clone to non-shared storage 'thick'",
		"newid=100&storage=ceph":                     "500 parameter 'storage' not allowed for linked clones",
		"newid=9001":                                 "500 unable to create VM 9001: config file already exists",
	} {
		c.fails(want, "POST "+template+"/clone", form)
	}
	const thick = "/nodes/pve1/qemu/9001"
	c.fails("500 unable to find configuration file for VM 9000 on node 'pve2'", "POST /nodes/pve2/qemu/9000/clone", "newid=100")
	c.fails("500 can't clone VM to node 'pve2' (VM uses local storage)", "POST "+thick+"/clone", "newid=100&full=1&target=pve2")
	c.fails("500 Linked clone feature is not supported for 'thick:vm-9001-disk-0' (scsi0)", "POST "+thick+"/clone", "newid=100")
	assert.Equal(t, map[string]any{"hasFeature": 0.0, "nodes": []any{"pve1"}}, c.get(thick+"/feature?feature=clone"))
	c.ends("OK", "POST "+thick+"/clone", "newid=100&full=1&storage=ceph")

	c.ok("POST /sim/quorum", "quorate=0")
	c.fails("500 cluster not ready - no quorum?", "POST "+template+"/clone", "newid=101")
}

func TestLosingAVMIDLeavesTheWinnerAlone(t *testing.T) {
	c := start(t, sim.Config{})
	resume := c.PauseClones(sim.CloneAccepted)
	here, elsewhere := c.ok("POST "+template+"/clone", "newid=100"), c.ok("POST "+template+"/clone", "newid=101")
	c.ends("OK", "POST /nodes/pve1/qemu", "vmid=100&name=winner&scsi0=local-lvm:8")
	require.NoError(t, c.AddVM(sim.VM{VMID: 101, Node: "pve2", Container: true}))
	resume()
	assert.Equal(t, "unable to create VM 100: config file already exists", c.wait(here))
	assert.Equal(t, "close (rename) atomic file '/etc/pve/nodes/pve1/qemu-server/101.conf' failed: File exists", c.wait(elsewhere))
	assert.Subset(t, c.get(vm100+"/config"), map[string]any{"name": "winner", "scsi0": "local-lvm:vm-100-disk-0,size=8G"})
	assert.Equal(t, "lxc", c.resource(101)["type"])
}

func TestFailedClones(t *testing.T) {
	c := start(t, sim.Config{})
	c.ok("POST /sim/hold-storage-lock", "storage=ceph")
	c.ends("clone failed: cfs-lock 'storage-ceph' error: got lock request timeout", "POST "+template+"/clone", "newid=100")
	c.ok("POST /sim/heal")

	c.PauseClones(sim.CloneCopied)
	aborted := c.ok("POST "+template+"/clone", "newid=100")
	c.awaitPaused(1)
	assert.Equal(t, 1, c.do("GET /nodes/pve1/tasks?source=active&typefilter=qmclone").Total)
	c.ok("DELETE " + taskPath(aborted))
	assert.Equal(t, "clone failed: received interrupt", c.wait(aborted))
	assert.Contains(t, c.do("GET "+taskPath(aborted)+"/log").Body, "TASK ERROR: clone failed: received interrupt")
	assert.Empty(t, c.VMs())
	assert.Empty(t, c.Volumes())

	killed := c.ok("POST "+template+"/clone", "newid=100&pool=drover")
	c.awaitPaused(1)
	c.ok("POST /sim/kill-tasks", "vmid=100")
	assert.Equal(t, "unexpected status", c.wait(killed))
	assert.Equal(t, "clone", c.resource(100)["lock"])
	assert.NotContains(t, c.resource(100), "pool")
	c.ends("VM is locked (clone)", "DELETE "+vm100)
}

func TestABurstOfClonesTimesOutOnTheStorageLock(t *testing.T) {
	c := start(t, sim.Config{Latencies: sim.Realistic(0.01)})
	resume := c.PauseClones(sim.CloneStub)
	upids := make([]any, 40)
	for i := range upids {
		upids[i] = c.ok("POST "+template+"/clone", fmt.Sprint("newid=", 100+i))
	}
	c.awaitPaused(len(upids))
	resume()
	made := 0
	for _, upid := range upids {
		if exit := c.wait(upid); exit == "OK" {
			made++
		} else {
			assert.True(t, strings.HasSuffix(exit, "got lock request timeout"), exit)
		}
	}
	assert.Less(t, made, len(upids))
	assert.Len(t, c.VMs(), made)
}

func TestResourcesAreStale(t *testing.T) {
	c := start(t, paced(func(l *sim.Latencies) { l.Broadcast = time.Hour }))
	c.clone100()
	assert.Equal(t, map[string]any{"id": "qemu/100", "vmid": 100.0, "type": "qemu", "node": "pve1", "pool": "drover", "status": "unknown"}, c.resource(100))
	c.Broadcast()

	require.NoError(t, c.RemoveVM(100))
	require.NoError(t, c.AddVM(sim.VM{VMID: 100, Node: "pve2", Running: true, Config: map[string]string{"name": "heir", "tags": "t"}}))
	assert.Subset(t, c.resource(100), map[string]any{"name": "worker", "status": "stopped", "tags": "t", "node": "pve2"})
	c.Broadcast()

	require.NoError(t, c.CrashNode("pve2"))
	c.Broadcast()
	assert.Equal(t, "running", c.resource(100)["status"])
	c.SetLatencies(func(l *sim.Latencies) { l.BroadcastTTL = 0 })
	c.Broadcast()
	assert.Equal(t, "unknown", c.resource(100)["status"])
}

func TestALargeFleet(t *testing.T) {
	c := start(t, sim.Config{})
	for i := range 2000 {
		require.NoError(t, c.AddVM(sim.VM{VMID: 100 + i, Pool: c.Pool()}))
	}
	assert.Len(t, c.as(c.Token()).ok("GET /cluster/resources?type=vm"), 2001)
	assert.Equal(t, "2100", c.ok("GET /cluster/nextid"))
}

func TestAnOperatorsOwnTemplateHasLinkedClones(t *testing.T) {
	c := start(t, sim.Config{})
	c.ends("OK", "POST /nodes/pve1/qemu", "vmid=100&scsi0=local-lvm:8&net0=virtio,bridge=vmbr0")
	c.fails("500 unable to create VM 100 - VM 100 already exists on node 'pve1'", "POST /nodes/pve2/qemu", "vmid=100")
	c.ends("OK", "POST "+vm100+"/template")
	c.ends("OK", "POST "+vm100+"/clone", "newid=101")
	assert.Equal(t, []sim.Volume{
		{ID: "local-lvm:vm-101-disk-0", Node: "pve1", Owner: 101, Bytes: 8 << 30, Base: "local-lvm:base-100-disk-0"},
	}, c.Volumes())
}
