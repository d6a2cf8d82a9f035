package proxmox

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"drover/internal/provider"
	"drover/internal/pve/sim"
)

func TestOnlyThisProvidersVMsAreFound(t *testing.T) {
	eachToken(t, func(t *testing.T, r *rig) {
		own := r.create("pve1")
		adopted := r.addBigFleetVM(200, "lab", r.Pool())
		r.addBigFleetVM(201, "lab/east", r.Pool())
		r.addBigFleetVM(202, "other", r.Pool())
		r.addBigFleetVM(203, "lab", "")
		r.addBigFleetVM(204, "lab", r.Pool())
		r.must(r.SetConfig(204, "template", "1"))
		r.must(r.AddVM(sim.VM{VMID: 205, Pool: r.Pool(), Running: true, Config: map[string]string{"name": "bigfleet-notes", "tags": "bigfleet"}}))
		original := r.live(own).Config
		r.must(r.AddVM(sim.VM{VMID: 206, Pool: r.Pool(), Config: map[string]string{"description": original["description"], "tags": original["tags"]}}))

		assert.Equal(t, provider.Inventory{Unknown: []provider.FoundVM{{VM: adopted}}}, r.describe(own))
		r.Broadcast()
		r.ResetRequests()
		assert.Zero(t, r.describe(own, adopted))
		assert.LessOrEqual(t, r.calls(), 2)
	})
}

func TestPoolTokenWithoutPoolAuditStillFindsItsVMs(t *testing.T) {
	onEachVersion(t, sim.Config{}, func(t *testing.T, r *rig) {
		token, err := r.NewToken("blind", sim.Without(r.DroverGrants(), "Pool.Audit", "Datastore.Audit")...)
		r.must(err)
		r.useToken(token)
		r.must(r.Check(r.ctx, offered(small, "pve2")))
		assert.Contains(t, r.logs.String(), "lacks Pool.Audit on /pool/drover")
		vm := r.create("pve2")
		assert.Equal(t, []provider.FoundVM{{VM: vm, Standing: provider.Free}}, r.describe().Unknown)
	})
}

func TestOfflineNodeDisturbsNothingElse(t *testing.T) {
	onEachVersion(t, sim.Config{}, func(t *testing.T, r *rig) {
		known := r.create("pve3")
		r.create("pve3")
		r.must(r.SetNodeDown("pve3", true))
		assert.Zero(t, r.describe(known))
		r.must(r.Check(r.ctx, offered(small, "pve1", "pve3")))
		assert.Contains(t, r.logs.String(), "node pve3 is offline")
		assert.True(t, r.live(r.create("pve1")).Running)
	})
}

func TestCutOffNodeIsNotBelievedThatAVMIsGone(t *testing.T) {
	onEachVersion(t, sim.Config{}, func(t *testing.T, r *rig) {
		vm := r.create("pve3")
		r.must(r.RemoveVM(100))
		r.must(r.SetNodeDown("pve2", true))
		r.must(r.SetNodeDown("pve3", true))
		assert.Zero(t, r.describe(vm))
		wait, _ := r.begin(r.DeleteVM, r.on(vm))
		r.untilLogged("cut off")
		r.Heal()
		r.must(wait())
	})
}

func TestStaleBroadcastsMisleadNothing(t *testing.T) {
	latencies := sim.Fast()
	latencies.Broadcast, latencies.BroadcastTTL = time.Hour, time.Hour
	onEachVersion(t, sim.Config{Latencies: latencies}, func(t *testing.T, r *rig) {
		r.addBigFleetVM(100, "other", r.Pool())
		r.Broadcast()
		assert.Zero(t, r.describe())
		r.must(r.RemoveVM(100))

		reused, unreported := r.create("pve1"), r.create("pve2")
		assert.Zero(t, r.describe(reused, unreported))
		assert.Len(t, r.describe().Unknown, 2)
	})
}

func TestMarkOfANewerFormatIsNeitherTrustedNorOverwritten(t *testing.T) {
	onEachVersion(t, sim.Config{}, func(t *testing.T, r *rig) {
		vm := r.create("pve1")
		r.must(r.SetConfig(100, "description", strings.Replace(r.live(vm).Config["description"], "format=1", "format=2", 1)))
		assert.Equal(t, []provider.FoundVM{{VM: vm}}, r.describe().Unknown)
		assert.ErrorContains(t, r.Configure(r.ctx, r.on(vm)), "from a newer Drover")
	})
}
