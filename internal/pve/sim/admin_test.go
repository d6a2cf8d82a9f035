package sim_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"drover/internal/pve/sim"
)

// column returns one key of each row of a list.
func column(rows any, key string) (values []any) {
	for _, row := range rows.([]any) {
		values = append(values, row.(map[string]any)[key])
	}
	return values
}

func TestPoolsAndStorages(t *testing.T) {
	c := start(t, sim.Config{})
	c.clone100()
	c.ok("POST /pools", "poolid=other")
	c.ok("PUT /pools/other", "vms=100&storage=ceph&allow-move=1")
	assert.Equal(t, []any{"drover", "other"}, column(c.ok("GET /pools"), "poolid"))
	assert.Equal(t, []any{"drover"}, column(c.as(c.Token()).ok("GET /pools"), "poolid"))
	assert.Equal(t, []any{"qemu/100", "storage/pve1/ceph"}, column(c.get("/pools/other")["members"], "id"))
	c.fails("500 delete pool failed: pool 'other' is not empty", "DELETE /pools/other")
	c.ok("PUT /pools/other", "vms=100&storage=ceph&delete=1")
	c.ok("DELETE /pools/other")

	assert.Equal(t, []any{"ceph", "local-lvm"}, column(c.ok("GET /nodes/pve2/storage?content=images"), "storage"))
	assert.ElementsMatch(t, []any{"ceph:base-9000-disk-0/vm-100-disk-0", "ceph:vm-100-cloudinit"},
		column(c.ok("GET /nodes/pve2/storage/ceph/content?vmid=100"), "volid"))
}

func TestHAResourceCanBeStoppedAndRemoved(t *testing.T) {
	c := start(t, sim.Config{})
	c.run100()
	const resource = "/cluster/ha/resources/vm:100"
	c.ok("POST /cluster/ha/resources", "sid=vm:100")
	c.ok("PUT "+resource, "state=stopped")
	assert.Equal(t, "stopped", c.get(resource)["state"])
	c.until(func() bool { return c.get(vm100 + "/status/current")["status"] == "stopped" })
	c.ok("DELETE " + resource)
	c.fails("500 no such resource 'vm:100'", "GET "+resource)
}

func TestRolesAndTokensCanBeTakenAway(t *testing.T) {
	c := start(t, sim.Config{})
	drover := c.as(c.Token())
	c.ok("POST /access/roles", "roleid=Look&privs=VM.Audit")
	c.ok("PUT /access/acl", "path=/nodes&roles=Look&users=drover@pve&tokens="+c.Token().ID)
	c.ok("PUT /access/roles/Look", "privs=Sys.Audit&append=1")
	assert.Len(t, c.get("/access/roles/Look"), 2)
	assert.Contains(t, column(c.ok("GET /access/acl"), "roleid"), "Look")
	drover.ok("GET /nodes/pve1/status")

	c.ok("DELETE /access/roles/Look")
	assert.NotContains(t, column(c.ok("GET /access/roles"), "roleid"), "Look")
	drover.fails("403 Permission check failed (/nodes/pve1, Sys.Audit)", "GET /nodes/pve1/status")
	c.ok("DELETE /access/users/drover@pve/token/provider")
	drover.fails("401 Authentication failed!", "GET /version")
}

func TestTaskFaultOverHTTP(t *testing.T) {
	c := start(t, sim.Config{})
	for _, schedule := range []string{"chance=0.0", "chance=2", "delay=-1s"} {
		c.fails("400 Parameter verification failed.", "POST /sim/task-fault", schedule)
	}
	c.ok("POST /sim/task-fault", "type=qmclone&error=no+space&chance=1.0&times=1")
	c.ends("clone failed: no space", "POST "+template+"/clone", "newid=100")
	c.clone100()
}
