package doctor

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"mvdan.cc/sh/v3/interp"
	"mvdan.cc/sh/v3/syntax"

	"drover/internal/backend/proxmox"
	"drover/internal/doctor"
	"drover/internal/doctor/fleet"
	"drover/internal/node"
	"drover/internal/provider"
	"drover/internal/pve"
	"drover/internal/pve/sim"
	"drover/test/contract"
	"drover/test/rig"
)

// interpret runs a script in which no program is real: each is passed to run.
func interpret(t *testing.T, script string, run func(argv []string) (ok bool)) {
	t.Helper()
	program, err := syntax.NewParser(syntax.Variant(syntax.LangPOSIX)).Parse(strings.NewReader(script), "")
	require.NoError(t, err)
	shell, err := interp.New(interp.Dir(t.TempDir()), interp.Params("-e"), interp.ExecHandlers(func(interp.ExecHandlerFunc) interp.ExecHandlerFunc {
		return func(_ context.Context, argv []string) error {
			if !run(argv) {
				return interp.ExitStatus(1)
			}
			return nil
		}
	}))
	require.NoError(t, err)
	require.NoError(t, shell.Run(t.Context(), program), script)
}

// onNode makes the API call behind each pveum command of a script, and returns the secret of any token that it adds.
func onNode(t *testing.T, cluster rig.Sim, script string) (secret string) {
	t.Helper()
	interpret(t, script, func(argv []string) bool {
		form, words := url.Values{}, argv
		for i := len(argv) - 2; i > 0 && strings.HasPrefix(argv[i], "--"); i -= 2 {
			form.Set(argv[i][2:], argv[i+1])
			words = argv[:i]
		}
		calls := map[string]struct{ method, path, key string }{
			"pveum role add":    {http.MethodPost, "/access/roles", "roleid"},
			"pveum role modify": {http.MethodPut, "/access/roles/" + words[3], ""},
			"pveum pool add":    {http.MethodPost, "/pools", "poolid"},
			"pveum pool modify": {http.MethodPut, "/pools", "poolid"},
			"pveum user add":    {http.MethodPost, "/access/users", "userid"},
			"pveum user token":  {http.MethodPost, "/access/users/" + strings.Join(words[4:], "/token/"), ""},
			"pveum acl modify":  {http.MethodPut, "/access/acl", "path"},
		}
		call, known := calls[strings.Join(words[:3], " ")]
		require.True(t, known, argv)
		if call.key != "" {
			form.Set(call.key, words[3])
		}
		root := strings.TrimSuffix(cluster.URL(), "/api2/json") + "/api2/json"
		request, err := http.NewRequest(call.method, root+call.path, strings.NewReader(form.Encode()))
		require.NoError(t, err)
		request.Header.Set("Authorization", "PVEAPIToken="+cluster.AdminToken().Value())
		request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
		reply, err := cluster.RoundTrip(request)
		require.NoError(t, err)
		defer reply.Body.Close()
		body, err := io.ReadAll(reply.Body)
		require.NoError(t, err)
		var token struct{ Data struct{ Value string } }
		if json.Unmarshal(body, &token) == nil && token.Data.Value != "" {
			secret = token.Data.Value
		}
		return reply.StatusCode == http.StatusOK
	})
	return secret
}

// requireLifeFails goes past the start-up check, so that it is the simulator that misses the privilege.
func requireLifeFails(t *testing.T, cluster rig.Sim, secret, privilege string) {
	t.Helper()
	backend, err := proxmox.New(proxmox.Config{
		API:   pve.Config{URLs: cluster.URLs(), TokenID: "ops@pve!k8s", TokenSecret: secret, Transport: cluster.Cluster},
		Label: fleet.ThrowawayLabel, Pool: "nodes", Guest: fleet.TrialGuest(node.DefaultConfig()), Log: slog.New(slog.DiscardHandler),
	})
	require.NoError(t, err)
	// The first refusal decides, so there is no need to wait for the retries.
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	cluster.ResetRequests()
	ended := make(chan error, 1)
	op := &provider.Operation{
		ID: "trial", VM: provider.VM{MachineID: "trial", CreatedBy: "trial"}, Zone: "pve1", Persist: func(provider.Progress) error { return nil },
		Type: provider.InstanceType{Name: "small", VCPU: 3, MemoryMiB: 3072, DiskGiB: 20, TemplateVMID: 9000},
	}
	go func() { ended <- backend.CloneVM(ctx, op) }()
	rig.Eventually(t, "the end of a Create without "+privilege, func() (bool, string) {
		refused := cluster.Requests(sim.Match{Where: func(r sim.Request) bool { return r.Status == http.StatusForbidden && r.Method != http.MethodGet }})
		return len(refused)+len(ended) > 0, "it runs"
	})
	cancel()
	require.Error(t, <-ended, privilege)
	for _, vm := range cluster.VMs() {
		require.NoError(t, cluster.RemoveVM(vm.VMID))
	}
}

func TestPrintedRoleServesALifeAndHasNothingSpare(t *testing.T) {
	onEachVersion(t, func(t *testing.T, version int) {
		cluster := rig.StartSim(t, sim.Config{Version: version, Templates: []sim.Template{{VMID: 9000, NoPool: true}}})
		code, script := rig.Drover(t, "setup", "proxmox", "--pve-version", fmt.Sprint(version), "--storage", "ceph", "--audit-nodes",
			"--proxmox-pool", "nodes", "--proxmox-token-id", "ops@pve!k8s")
		require.Zero(t, code, script)
		secret := onNode(t, cluster, script)
		flags := slices.Concat(cluster.Flags, []string{
			"--proxmox-pool", "nodes", "--proxmox-token-id", "ops@pve!k8s", "--disk-gib", "20",
			"--proxmox-token-file", rig.WriteFile(t, "token", secret),
		})
		require.NotContains(t, examine(t, flags).passes().output, `"warn"`)

		for _, role := range regexp.MustCompile(`pveum role modify \S+ --privs (\S+)`).FindAllStringSubmatch(script, -1) {
			privileges := strings.Split(role[1], ",")
			for i, privilege := range privileges {
				rest := strings.Join(slices.Delete(slices.Clone(privileges), i, i+1), ",")
				onNode(t, cluster, strings.TrimSuffix(role[0], role[1])+doctor.Command(rest))
				level := doctor.Fail
				if slices.Contains([]string{"Pool.Audit", "Datastore.Audit", "Sys.Audit"}, privilege) {
					level = doctor.Warn
				}
				fix := examine(t, flags).has(level, "lacks "+privilege+" on /")
				if level == doctor.Fail {
					requireLifeFails(t, cluster, secret, privilege)
				}
				onNode(t, cluster, fix)
			}
		}

		// The fixes have mended the roles. The provider itself does without the one on the nodes.
		require.NotContains(t, examine(t, flags).passes().output, `"warn"`)
		onNode(t, cluster, "pveum acl modify /nodes --roles DroverNodes --users ops@pve --delete 1")
		s := contract.Shard{T: t, Client: rig.StartProvider(t, flags...)}
		s.Walk(s.In()[0], contract.Create, contract.Configure, contract.Drain, contract.Delete)
		require.Empty(t, cluster.VMs())
	})
}

func TestSetupKeepsNamesAsTextAndRefusesWhatWouldWidenAGrant(t *testing.T) {
	t.Parallel()
	const odd = `it's $(a pool); "x" * ~`
	code, script := rig.Drover(t, "setup", "proxmox", "--pve-version", "9", "--proxmox-pool", odd)
	require.Zero(t, code, script)
	var commands [][]string
	interpret(t, script, func(argv []string) bool {
		commands = append(commands, argv)
		return argv[0] == "pveum"
	})
	require.Contains(t, commands, []string{"pveum", "pool", "add", odd})

	for _, flag := range []string{"--pve-version=7", "--proxmox-pool=", "--proxmox-pool=-x", "--bridge=zone/", "--proxmox-token-id=drover", "--template-vmid=1"} {
		code, output := rig.Drover(t, "setup", "proxmox", "--pve-version", "9", flag)
		require.Equal(t, 2, code, flag)
		require.NotContains(t, output, "pveum ")
	}
}
