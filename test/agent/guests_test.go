package agent

import (
	"encoding/base64"
	"io/fs"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"drover/api/host"
	"drover/test/rig"
)

func withUserData(vm host.VMRequest, userData string) host.VMRequest {
	vm.Metadata.UserData = new(base64.StdEncoding.EncodeToString([]byte(userData)))
	return vm
}

// requireNothingLeft checks a host on which everything has been deleted.
func requireNothingLeft(t *testing.T, h *rig.Host, ownLinks ...string) {
	t.Helper()
	var links, files []string
	for line := range strings.Lines(h.Sh("ip -brief link")) {
		links = append(links, strings.Fields(line)[0])
	}
	require.ElementsMatch(t, append(ownLinks, "lo"), links)
	require.Empty(t, h.Children())
	for _, dir := range []string{"run", "netns", "data"} {
		require.NoError(t, filepath.WalkDir(h.Path(dir), func(path string, entry fs.DirEntry, err error) error {
			if err == nil && !entry.IsDir() {
				files = append(files, strings.TrimPrefix(path, h.Dir+"/"))
			}
			return err
		}))
	}
	require.ElementsMatch(t, []string{"data/agent.db", "data/agent.db.key", "data/token"}, files)
}

func TestGuestsReachTheirOwnVPCAndMetadataOnly(t *testing.T) {
	t.Parallel()
	h := rig.StartHost(t, "")
	h.Network("shop")
	h.Network("twin")
	rig.Make(h, h.Subnets(), host.SubnetRequest{Name: "sn-back", VPC: "vp-shop", CIDR: "10.20.2.0/24"})
	const exact = "#!/bin/sh\r\n\x00\x01 front\n\n\n"
	rig.Make(h, h.VMs(), withUserData(h.TinyVM("front", "sn-shop", "10.20.1.10"), exact))
	rig.Make(h, h.VMs(), withUserData(h.TinyVM("back", "sn-back", "10.20.2.10"), ""))
	rig.Make(h, h.VMs(), h.TinyVM("twin", "sn-twin", "10.20.1.10"))

	const fetch = "wget -qO- http://169.254.169.254/"
	require.Equal(t, exact, h.InGuest("front", fetch+"user-data"))
	require.Empty(t, h.InGuest("back", fetch+"user-data"))
	require.Contains(t, h.InGuest("twin", fetch+"user-data"), "#cloud-config")
	for _, name := range []string{"front", "back", "twin"} {
		require.Regexp(t, `local-hostname: "?`+name, h.InGuest(name, fetch+"meta-data"))
	}
	require.Contains(t, h.InGuest("front", fetch+"latest/meta-data/"), "instance-id")
	require.Contains(t, h.InGuest("front", "ip route"), "default via 10.20.1.1")

	// A packet of the full MTU, routed between subnets.
	require.Equal(t, "1450\n", h.InGuest("front", "cat /sys/class/net/eth0/mtu"))
	h.InGuest("front", "ping -c1 -W2 -s 1422 10.20.2.10")
	require.NotZero(t, h.TryInGuest("twin", "ping -c1 -W2 10.20.2.10").ExitCode)
	require.NotZero(t, h.TryInGuest("front", "ip addr add 10.20.1.99/24 dev eth0 && ping -c1 -W2 -I 10.20.1.99 10.20.1.1").ExitCode)

	// With the agent dead, a guest still gets a lease and its documents.
	pids := h.Children()
	h.InGuest("back", "(while :; do udhcpc -i eth0 -n -q -s /bin/true && "+fetch+"meta-data >/dev/ttyS0; sleep 1; done) >/dev/null 2>&1 &")
	h.Kill()
	rounds := func() int { return strings.Count(h.Sh("cat "+h.Path("data/vms/*/serial.log")), "local-hostname") }
	before := rounds()
	rig.Eventually(t, "the guest to be served", func() (bool, string) { return rounds() >= before+2, "too few rounds" })
	h.Start()
	require.Equal(t, pids, h.Children())

	for _, name := range []string{"front", "back", "twin"} {
		rig.Unmake(h, h.VMs(), name)
		require.FileExists(t, h.Path("disks", name+".qcow2"))
	}
	for _, name := range []string{"sn-shop", "sn-back", "sn-twin"} {
		rig.Unmake(h, h.Subnets(), name)
	}
	rig.Unmake(h, h.VPCs(), "vp-shop")
	rig.Unmake(h, h.VPCs(), "vp-twin")
	requireNothingLeft(t, h)
}
