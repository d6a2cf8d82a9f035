package sim_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"drover/internal/pve/sim"
)

func TestConfigWrites(t *testing.T) {
	c := start(t, sim.Config{})
	c.run100()
	const put = "PUT " + vm100 + "/config"
	digest := fmt.Sprint("digest=", c.get(vm100 + "/config")["digest"])
	c.ok(put, digest, "tags=B%3Ba,b&description=x%0Ay+%0A&cores=4&balloon=512")
	c.fails("500 checksum mismatch (file change by other user?)", put, digest, "cores=2")
	c.fails("500 no options specified", put)
	c.fails("500 balloon value too large (must be smaller than assigned memory)", put, "memory=256")
	assert.Equal(t, "invalid format - invalid characters in tag", c.do(put, "tags=a/b").Errors["tags"])
	assert.Subset(t, c.get(vm100+"/config"), map[string]any{"tags": "a;b", "description": "x\ny", "cores": 4.0})
	assert.Equal(t, 1.0, c.get(vm100 + "/config?current=1")["cores"])

	c.ends("OK", "POST "+vm100+"/status/reboot")
	assert.Equal(t, 4.0, c.get(vm100 + "/status/current")["cpus"])
	assert.Nil(t, c.ok("POST "+vm100+"/config", "name=n&background_delay=30"))

	c.ends("OK", "PUT "+vm100+"/resize", "disk=scsi0&size=%2B5G")
	c.ends("shrinking disks is not supported", "PUT "+vm100+"/resize", "disk=scsi0&size=14G")
	c.ends("disk 'scsi1' does not exist", "PUT "+vm100+"/resize", "disk=scsi1&size=14G")
}

func TestPowerErrorsAreTaskErrors(t *testing.T) {
	c := start(t, sim.Config{NodeCPUs: 4})
	c.ends("Configuration file 'nodes/pve1/qemu-server/100.conf' does not exist", "POST "+vm100+"/status/start")
	c.ends("unable to find configuration file for VM 100 on node 'pve1'", "POST "+vm100+"/status/stop")
	c.ends("you can't start a vm if it's a template", "POST "+template+"/status/start")
	c.clone100()
	c.ends("OK", "POST "+vm100+"/status/stop")
	c.ok("PUT "+vm100+"/config", "cores=5&bios=ovmf")
	c.ends("MAX 4 vcpus allowed per VM on this node", "POST "+vm100+"/status/start")
	c.ok("PUT "+vm100+"/config", "cores=4")
	c.ends("WARNINGS: 1", "POST "+vm100+"/status/start")
	c.ends("VM 100 already running", "POST "+vm100+"/status/start")
	c.fails("500 VM 100 is running - destroy failed", "DELETE "+vm100)
	c.ok("PUT "+vm100+"/config", "protection=1")
	c.fails("500 can't remove VM 100 - protection mode enabled", "DELETE "+vm100)
	c.ok("POST /sim/config", "vmid=100&key=lock&value=backup")
	c.ends("VM is locked (backup)", "POST "+vm100+"/status/stop")
}

func TestStopMustOverruleAShutdown(t *testing.T) {
	c := start(t, sim.Config{})
	c.run100()
	slow := c.InjectTask(sim.TaskFault{Type: "qmshutdown", Delay: time.Hour})
	c.ok("POST " + vm100 + "/status/shutdown")
	c.until(func() bool { return slow.Hits() == 1 })
	c.ends("can't lock file '/var/lock/qemu-server/lock-100.conf' - got timeout", "POST "+vm100+"/status/stop")
	c.SetLatencies(func(l *sim.Latencies) { l.VMLock = time.Minute })
	c.ends("OK", "POST "+vm100+"/status/stop", "overrule-shutdown=1")
	assert.Equal(t, "stopped", c.get(vm100 + "/status/current")["status"])
}

func TestHAStopsLater(t *testing.T) {
	c := start(t, paced(func(l *sim.Latencies) { l.HA = time.Hour }))
	c.run100()
	c.ok("POST /cluster/ha/resources", "sid=vm:100")
	upid := c.ok("POST " + vm100 + "/status/stop")
	assert.Contains(t, upid, ":hastop:")
	assert.Equal(t, "OK", c.wait(upid))
	assert.Equal(t, "running", c.get(vm100 + "/status/current")["status"])

	c.SetLatencies(func(l *sim.Latencies) { l.HA = time.Millisecond })
	c.ends("OK", "POST "+vm100+"/status/stop")
	c.until(func() bool { return c.get(vm100 + "/status/current")["status"] == "stopped" })
	c.fails("500 unable to remove VM 100 - used in HA resources and purge parameter not set.", "DELETE "+vm100)
	c.ends("OK", "DELETE "+vm100+"?purge=1")
	assert.Empty(t, c.ok("GET /cluster/ha/resources"))
}

func TestMigration(t *testing.T) {
	c := start(t, paced(func(l *sim.Latencies) { l.Migrate = time.Hour }))
	c.run100()
	c.fails("500 can't migrate running VM without --online", "POST "+vm100+"/migrate", "target=pve2")
	upid := c.ok("POST "+vm100+"/migrate", "target=pve2&online=1")
	c.until(func() bool { return c.resource(100)["lock"] == "migrate" })
	c.ok("DELETE " + taskPath(upid))
	assert.Equal(t, "received interrupt", c.wait(upid))

	c.SetLatencies(func(l *sim.Latencies) { l.Migrate = 0 })
	c.ends("OK", "POST "+vm100+"/migrate", "target=pve2&online=1")
	c.fails("500 Configuration file 'nodes/pve1/qemu-server/100.conf' does not exist", "GET "+vm100+"/config")
	c.ok("POST /nodes/pve2/qemu/100/agent/ping")
}

func TestADiskThatCannotBeFreedDoesNotFailTheDestroy(t *testing.T) {
	for version, exit := range map[int]string{8: "OK", 9: "WARNINGS: 2"} {
		t.Run(fmt.Sprint(version), func(t *testing.T) {
			cfg := paced(func(l *sim.Latencies) { l.StorageLock = time.Millisecond })
			cfg.Version = version
			c := start(t, cfg)
			c.clone100()
			_, err := c.HoldStorageLock(sim.SharedStorage, "")
			require.NoError(t, err)
			c.ends(exit, "DELETE "+vm100)
			assert.Empty(t, c.VMs())
			assert.Len(t, c.Volumes(), 2)
		})
	}
}

func TestRequestFaults(t *testing.T) {
	c := start(t, sim.Config{})
	cores := func() any { return c.get(template + "/config")["cores"] }
	const put = "PUT " + template + "/config"
	c.ok("POST /sim/fault", "method=PUT&path=/config&status=595&times=1")
	c.fails("595 No route to host", put, "cores=2")
	assert.Equal(t, 1.0, cores())
	c.ok("POST /sim/fault", "method=PUT&status=596&after=1&times=1")
	c.fails("596 Connection timed out", put, "cores=3")
	assert.Equal(t, 3.0, cores())

	lost := c.Inject(sim.Fault{Match: sim.Match{Path: "/status/start"}, Schedule: sim.Schedule{Skip: 1}, Status: sim.Disconnect})
	c.ok("POST " + vm100 + "/status/start")
	_, err := c.send("POST", vm100+"/status/start", "", nil)
	require.Error(t, err)
	assert.Equal(t, 1, lost.Hits())

	assert.Equal(t, 2, c.Counts(c.AdminToken().ID)["PUT /nodes/{node}/qemu/{vmid}/config"])
	assert.Equal(t, "3", c.Requests(sim.Match{Method: "PUT"})[1].Params.Get("cores"))
}

func TestADownNodesListenerHangsUp(t *testing.T) {
	c := start(t, sim.Config{})
	second := c
	second.base = c.URLs()[1]
	c.ok("POST /sim/node", "node=pve2&state=down")
	_, err := second.send("GET", "/version", "", nil)
	require.Error(t, err)
	c.ok("POST /sim/node", "node=pve2&state=up")
	assert.Equal(t, "9.2", second.get("/version")["release"])
}
