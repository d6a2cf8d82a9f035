package cli

import (
	"encoding/json"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"drover/internal/pve/sim"
	"drover/test/contract"
	"drover/test/rig"
)

func TestMachinesLife(t *testing.T) {
	t.Parallel()
	cluster := rig.StartSim(t, sim.Config{})
	p := cluster.StartProvider(t, "--seed-count", "2", "--failed-retention", "0")
	sh := shell{t: t, variables: []string{"DROVER_ADDR=" + p.Addr}, stdin: "# nothing to do\n"}
	ids := contract.Shard{T: t, Client: p}.In()
	id := ids[0]
	watch := rig.Start(t, sh.command("machine", "watch", id))
	watch.AwaitLog("SPECULATIVE")

	require.Equal(t, id+" is IDLE\n", sh.run(0, "machine create", id).stdout)
	watch.AwaitLog("IDLE")
	require.Regexp(t, "^"+regexp.QuoteMeta(id)+"\n:4\n$", sh.run(0, "__complete machine delete", "").stdout)
	sh.run(0, "machine configure --bootstrap-file - --cluster", "red\x1b[2J\nforged", id)
	table := sh.run(0, "machine list --state configured").stdout
	require.Regexp(t, `^ID +STATE.*\n\S+ +CONFIGURED .* red\\x1b\[2J\\nforged .*\n$`, table)
	require.NotContains(t, sh.run(0, "machine get", id).stdout, "\x1b")
	var listed []struct{ ID, Cluster string }
	require.NoError(t, json.Unmarshal([]byte(sh.run(0, "machine list -o json").stdout), &listed))
	require.Len(t, listed, 2)

	sh.run(4, "machine delete --yes", id)
	sh.run(3, "machine get missing")
	require.Contains(t, sh.run(8, "machine drain", id).stderr, "--yes")
	sh.atTerminal(8, "machine drain "+id, "[y/N]", "\n")
	require.Contains(t, sh.run(0, "machine get", id).stdout, "state: MACHINE_STATE_CONFIGURED")

	// The machine moves to another cluster while the question is open.
	asking := sh.background("machine drain " + id)
	asking.await("[y/N]")
	sh.run(0, "machine drain --yes", id)
	sh.run(0, "machine configure --bootstrap-file - --cluster green", id)
	_, err := asking.keyboard.WriteString("y\n")
	require.NoError(t, err)
	require.Contains(t, asking.end(4), "nothing was changed")
	require.Contains(t, sh.atTerminal(0, "machine drain "+id, "[y/N]", "y\n"), "is IDLE")

	sh.stdin = "echo no way in >&2; exit 1"
	require.Contains(t, sh.run(1, "machine configure --bootstrap-file - --cluster blue", id).stderr, "FAILED")
	require.Regexp(t, `(?s)Create .* ok\n +\w+.*Configure .* failed: `, sh.run(0, "machine history", id).stdout)
	sh.run(0, "machine recycle --yes", id)
	require.Empty(t, cluster.VMs())
	watch.AwaitLog("WITHDRAWN")

	sh.run(7, "machine create --timeout 1ns", ids[1])
	sh.run(0, "machine create", ids[1])
	require.Contains(t, sh.run(0, "machine delete -y", ids[1]).stdout, "SPECULATIVE")

	p.Kill()
	watch.AwaitLog("is unavailable")
	require.Equal(t, 0, watch.Stop())
	require.Contains(t, sh.run(5, "machine list").stderr, p.Addr)
}

func TestClientsVariablesDoNotReachTheProvider(t *testing.T) {
	t.Parallel()
	sh := shell{t: t}.with("DROVER_ADDR=127.0.0.3:0", "DROVER_TLS_CERT=missing", "DROVER_PROVIDER_USE_FAKE_BACKEND=true",
		"DROVER_PROVIDER_ADDR=127.0.0.2:0", "DROVER_PROVIDER_METRICS_ADDR=127.0.0.3:0")
	p := rig.Start(t, sh.command("provider", "--metrics-addr", "127.0.0.1:0"))
	p.AwaitLog(`serving CapacityProvider" addr=127.0.0.2:.*metrics_addr=127.0.0.1:`)
	require.Contains(t, p.Log(), "--addr is set by $DROVER_PROVIDER_ADDR")
}

func TestProviderWithMutualTLS(t *testing.T) {
	t.Parallel()
	ca := rig.NewCA(t)
	served, admin, shard := ca.Issue(t), ca.Issue(t, "bigfleet://admin"), ca.Issue(t, "bigfleet://shard/a")
	security := []string{"--tls-cert", served.CertFile, "--tls-key", served.KeyFile, "--tls-ca", ca.CertFile}
	p := rig.StartProvider(t, append(security, "--use-fake-backend")...)
	sh := shell{t: t}.with("DROVER_ADDR=" + p.Addr)
	require.Contains(t, sh.run(5, "machine list").stderr, "--tls")
	require.Contains(t, sh.run(5, "machine list --tls-ca", rig.NewCA(t).CertFile).stderr, "unknown authority")
	sh.run(5, "machine list --tls-ca", ca.CertFile)
	sh.run(2, "machine list --tls-ca", ca.KeyFile)

	sh = sh.with("DROVER_TLS_CA="+ca.CertFile, "DROVER_TLS_CERT="+admin.CertFile, "DROVER_TLS_KEY="+admin.KeyFile)
	id := strings.Fields(sh.run(0, "__complete machine create", "").stdout)[0]
	sh.run(0, "machine create", id)
	sh.run(0, "machine history", id)
	require.Contains(t, sh.run(6, "machine history", id, "--tls-cert", shard.CertFile, "--tls-key", shard.KeyFile).stderr, "bigfleet://admin")

	doctor := slices.Concat(security, []string{"--addr", p.Addr, "--metrics-addr", p.MetricsAddr, "--state", p.StatePath})
	require.Contains(t, sh.run(1, "doctor --use-fake-backend", doctor...).stdout, "--client-cert")
	require.Contains(t, sh.run(0, "doctor --use-fake-backend --client-cert "+admin.CertFile+" --client-key "+admin.KeyFile, doctor...).stdout, "none is FAILED")
}
