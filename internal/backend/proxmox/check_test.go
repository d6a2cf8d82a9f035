package proxmox

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"drover/internal/pve/sim"
)

// documentedGrants are those of docs/proxmox.md.
func documentedGrants(agentPrivilege string) []sim.Grant {
	return []sim.Grant{
		{Path: "/pool/drover", Privileges: []string{
			"VM.Allocate", "VM.Audit", "VM.Clone", "VM.Config.CPU", "VM.Config.Memory", "VM.Config.Options",
			"VM.Config.Disk", "VM.PowerMgmt", "Pool.Audit", agentPrivilege,
		}},
		{Path: "/storage/ceph", Privileges: []string{"Datastore.AllocateSpace", "Datastore.Audit"}},
		{Path: "/sdn/zones/localnetwork/vmbr0", Privileges: []string{"SDN.Use"}},
	}
}

func TestDocumentedRoleIsEnoughAndEachMissingPrivilegeIsNamed(t *testing.T) {
	t.Parallel()
	manual, err := os.ReadFile("../../../docs/proxmox.md")
	require.NoError(t, err)
	for version, agentPrivilege := range map[int]string{8: "VM.Monitor", 9: "VM.GuestAgent.Unrestricted"} {
		r := newRig(t, sim.Config{Version: version})
		grants := documentedGrants(agentPrivilege)
		op := r.creation("pve2")
		op.Type.DiskGiB = 20
		check := func(name string, grants []sim.Grant) error {
			token, err := r.NewToken(name, grants...)
			r.must(err)
			r.useToken(token)
			return r.Check(r.ctx, offered(op.Type, op.Zone))
		}

		r.must(check("documented", grants))
		assert.Empty(t, r.logs.String())
		r.must(r.CloneVM(r.ctx, op))
		r.must(r.Configure(r.ctx, r.on(made(op))))
		r.must(r.Drain(r.ctx, r.on(made(op))))
		r.must(r.DeleteVM(r.ctx, r.on(made(op))))

		for _, grant := range grants {
			for _, privilege := range grant.Privileges {
				assert.Contains(t, string(manual), privilege)
				err, path := check("no-"+privilege, sim.Without(grants, privilege)), grant.Path
				if privilege == "VM.Clone" {
					path = "/vms/9000"
				}
				if slices.Contains([]string{"Pool.Audit", "Datastore.Audit"}, privilege) {
					assert.NoError(t, err)
				} else {
					assert.ErrorContains(t, err, "lacks "+privilege+" on "+path)
				}
			}
		}
	}
}

func TestCheckRefusesImpossibleNodesAndStorages(t *testing.T) {
	onEachVersion(t, sim.Config{}, func(t *testing.T, r *rig) {
		assert.ErrorContains(t, r.Check(r.ctx, offered(small, "pve9")), `node "pve9" is not in the cluster (pve1, pve2, pve3)`)

		r.settings.Storage = sim.LocalStorage
		r.useToken(r.AdminToken())
		r.must(r.Check(r.ctx, offered(small, "pve1")))
		assert.ErrorContains(t, r.Check(r.ctx, offered(small, "pve2")), "local-lvm is not shared")

		r.settings.Storage = "local"
		r.restart()
		assert.ErrorContains(t, r.Check(r.ctx, offered(small, "pve1")), "does not hold VM images")
	})
}

func TestCheckTellsRefusalFromSilence(t *testing.T) {
	onEachVersion(t, sim.Config{}, func(t *testing.T, r *rig) {
		requireRefused := func(want string) {
			t.Helper()
			err := r.Check(r.ctx, nil)
			require.ErrorContains(t, err, want)
			assert.NotErrorIs(t, err, ErrUnreachable)
			assert.NotContains(t, err.Error(), r.settings.API.TokenSecret)
		}
		r.useToken(sim.Token{ID: r.Token().ID, Secret: "not-the-secret"})
		requireRefused("401")

		r.settings.API.Fingerprints = r.Fingerprints()[1:]
		r.useToken(r.Token())
		requireRefused("server certificate fingerprint does not match")

		r.settings.API.Fingerprints = r.Fingerprints()
		r.restart()
		r.Cluster.Close()
		assert.ErrorIs(t, r.Check(r.ctx, nil), ErrUnreachable)
	})
}

func TestWorkGoesOnThroughAnotherURL(t *testing.T) {
	onEachVersion(t, sim.Config{}, func(t *testing.T, r *rig) {
		urls := r.URLs()
		slices.Reverse(urls)
		r.settings.API.URLs = urls
		r.restart()
		vm := r.create("pve1")
		r.must(r.SetNodeDown("pve3", true))
		r.must(r.Configure(r.ctx, r.on(vm)))

		r.settings.API.Fingerprints, r.settings.API.CAFile = nil, filepath.Join(t.TempDir(), "ca.pem")
		r.must(os.WriteFile(r.settings.API.CAFile, r.CAPEM(), 0o600))
		r.restart()
		r.must(r.Check(r.ctx, offered(small, "pve1")))
		assert.Contains(t, r.logs.String(), "an API URL cannot be used")
		r.must(r.DeleteVM(r.ctx, r.on(vm)))
		r.requireNothingLeft()
	})
}
