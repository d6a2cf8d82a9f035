package sim_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"drover/internal/pve/sim"
)

func TestDroversTokenSufficesForALifeCycle(t *testing.T) {
	for _, version := range []int{8, 9} {
		t.Run(fmt.Sprint(version), func(t *testing.T) {
			c := start(t, sim.Config{Version: version})
			c = c.as(c.Token())
			assert.Equal(t, "100", c.ok("GET /cluster/nextid"))
			c.clone100()
			c.ok("PUT "+vm100+"/config", "cores=2&memory=2048&tags=a&delete=vcpus,balloon")
			c.ends("OK", "PUT "+vm100+"/resize", "disk=scsi0&size=20G")
			c.ends("OK", "POST "+vm100+"/status/start")
			c.ok("POST "+vm100+"/agent/exec", "command=true")
			c.ends("OK", "POST "+vm100+"/status/stop")
			c.ends("OK", "DELETE "+vm100+"?purge=1")
			assert.Empty(t, c.VMs())
			assert.Empty(t, c.Volumes())

			c.fails("403 Permission check failed (/vms/100, VM.Audit)", "GET "+vm100+"/config")
			c.fails("403 Permission check failed (/nodes/pve1, Sys.Audit)", "GET /nodes/pve1/status")
			assert.NotContains(t, c.ok("GET /nodes").([]any)[0], "maxmem")
			assert.Equal(t, "403", c.do("POST /sim/heal").Status[:3])
		})
	}
}

func TestCloneNamesTheMissingPrivilege(t *testing.T) {
	c := start(t, sim.Config{})
	for privilege, detail := range map[string]string{
		"VM.Clone":                " (/vms/9000, VM.Clone)",
		"VM.Allocate":             "",
		"Datastore.AllocateSpace": " (/storage/ceph, Datastore.AllocateSpace)",
		"SDN.Use":                 " (/sdn/zones/localnetwork/vmbr0, SDN.Use)",
	} {
		token, err := c.NewToken(privilege, sim.Without(c.DroverGrants(), privilege)...)
		require.NoError(t, err)
		c.as(token).fails("403 Permission check failed"+detail, "POST "+template+"/clone", "newid=100&pool=drover")
	}
}

func TestPoolGrantsReachOnlyMembers(t *testing.T) {
	c := start(t, sim.Config{})
	drover := c.as(c.Token())
	c.clone100()
	assert.Subset(t, drover.get("/access/permissions")["/vms/100"], map[string]any{"VM.Audit": 0.0})
	assert.Subset(t, drover.get("/access/permissions")["/pool/drover"], map[string]any{"VM.Audit": 1.0})

	c.ok("PUT /pools/drover", "vms=100&delete=1")
	assert.Equal(t, map[string]any{"/vms/100": map[string]any{}}, drover.get("/access/permissions?path=/vms/100"))
	assert.Nil(t, drover.resource(100))
	assert.Equal(t, "VM 100 already exists", drover.do("GET /cluster/nextid?vmid=100").Errors["vmid"])
}

func TestRolesAndSeparatedTokens(t *testing.T) {
	c := start(t, sim.Config{})
	c.fails("500 create role failed: invalid privilege 'VM.Monitor'", "POST /access/roles", "roleid=R&privs=VM.Monitor")
	c.ok("POST /access/roles", "roleid=R&privs=VM.Audit")
	c.ok("POST /access/users", "userid=u@pve")
	made := c.ok("POST /access/users/u@pve/token/t").(map[string]any)
	user := c.as(sim.Token{ID: "u@pve!t", Secret: made["value"].(string)})

	c.ok("PUT /access/acl", "path=/vms&roles=R&tokens=u@pve!t")
	user.fails("403 Permission check failed (/vms/9000, VM.Audit)", "GET "+template+"/config")
	c.ok("PUT /access/acl", "path=/&roles=R&users=u@pve")
	user.ok("GET " + template + "/config")
}

func TestNoTokenIsRoot(t *testing.T) {
	c := start(t, sim.Config{})
	c.fails("500 only root can set 'lock' config", "PUT "+template+"/config", "delete=lock")
	assert.Equal(t, "Only root may use this option.", c.do("POST "+template+"/status/stop", "skiplock=1").Errors["skiplock"])
}

func TestRegisteredTags(t *testing.T) {
	c := start(t, sim.Config{})
	c.ok("PUT /cluster/options", "registered-tags=prod")
	c.ok("PUT "+template+"/config", "tags=prod")
	c.as(c.Token()).fails("403 Permission check failed (/, Sys.Modify for modifying tag 'prod')", "PUT "+template+"/config", "tags=other")
}
