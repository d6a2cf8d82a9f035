package agent

import (
	"fmt"
	"io"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"drover/api/host"
	"drover/internal/host/netns"
	"drover/test/rig"
)

// exposeVM makes the VM "vm" in vp-a, with a security group, a port forward and a floating IP.
func exposeVM(h *rig.Host, vm host.VMRequest) {
	rig.Make(h, h.SecurityGroups(), host.SecurityGroupRequest{
		Name: "web", VPC: "vp-a", Ingress: []host.SecurityRule{{Protocol: "tcp", Ports: "443", CIDR: "0.0.0.0/0"}},
	})
	vm.Interfaces[0].SecurityGroups = []string{"web"}
	rig.Make(h, h.VMs(), vm)
	rig.Make(h, h.PortForwards(), host.PortForwardRequest{Name: "ssh", VM: "vm", HostPort: 2222, Port: 22})
	rig.Make(h, h.FloatingIPs(), host.FloatingIPRequest{Name: "www", VM: "vm", IP: "192.0.2.40"})
}

// wiring is sorted, since the order in which things were made does not matter.
func wiring(h *rig.Host) []string {
	const show = "nft -s list ruleset; ip rule; ip route; ip -4 -o address | cut -d' ' -f2-"
	words := strings.Fields(strings.ReplaceAll(h.Sh(show)+h.ShInVPC("vp-a", show), ",", " "))
	slices.Sort(words)
	return words
}

func TestHostRebootBringsBackForwardsFloatingIPsAndGroups(t *testing.T) {
	t.Parallel()
	h := rig.StartHost(t, impatient+"watchdog: {repair: false}")
	h.Network("a")
	exposeVM(h, rig.BlankVM("vm", "sn-a"))
	before := wiring(h)
	require.Subset(t, before, []string{"2222", "443", "192.0.2.40"})
	h.Reboot()
	require.Empty(t, h.Sh("nft list ruleset"))
	h.Start()
	rig.Await(h, h.VMs(), "vm", host.Running)
	require.Equal(t, before, wiring(h))
}

func TestFailedForwardsFloatingIPsAndGroupsLeaveNothing(t *testing.T) {
	t.Parallel()
	h := rig.StartHost(t, impatient)
	h.Network("a")
	rig.Make(h, h.VMs(), rig.BlankVM("vm", "sn-a"))
	before := wiring(h)

	// The kernel lets nobody else change a table that a living process owns.
	own := func(start func(func() error) error, table string) (release func()) {
		nft := exec.Command("nft", "-i")
		commands, err := nft.StdinPipe()
		require.NoError(t, err)
		require.NoError(t, start(nft.Start))
		_, err = io.WriteString(commands, fmt.Sprintf("add table %s; delete table %[1]s; add table %[1]s { flags owner; }\n", table))
		require.NoError(t, err)
		return func() { commands.Close(); require.NoError(t, nft.Wait()) }
	}
	const awaitOwner = "until nft list ruleset | grep -q 'flags owner'; do sleep 0.05; done"
	release := own(func(start func() error) error { return netns.Do(h.Namespace, start) }, "ip drover")
	h.Sh(`timeout 60 sh -c "` + awaitOwner + `"`)
	accept := func(_ host.Resource, err error) { require.NoError(t, err) }
	accept(h.PortForwards().Create(h.Context(), host.PortForwardRequest{Name: "ssh", VM: "vm", HostPort: 2222}))
	require.Contains(t, rig.Await(h, h.PortForwards(), "ssh", host.Failed).Error, "not permitted")
	accept(h.FloatingIPs().Create(h.Context(), host.FloatingIPRequest{Name: "www", VM: "vm", IP: "192.0.2.40"}))
	require.Contains(t, rig.Await(h, h.FloatingIPs(), "www", host.Failed).Error, "not permitted")
	require.NotContains(t, wiring(h), "2222")
	require.NotContains(t, fmt.Sprint(wiring(h)), "192.0.2.40")
	release()
	rig.Unmake(h, h.PortForwards(), "ssh")
	rig.Unmake(h, h.FloatingIPs(), "www")
	require.Equal(t, before, wiring(h))

	vpc, err := netns.Open(h.Path("netns"), "vp-a")
	require.NoError(t, err)
	defer vpc.Close()
	release = own(func(start func() error) error { return netns.Do(vpc, start) }, "bridge drover")
	h.ShInVPC("vp-a", `timeout 60 sh -c "`+awaitOwner+`"`)
	accept(h.SecurityGroups().Create(h.Context(), host.SecurityGroupRequest{Name: "web", VPC: "vp-a"}))
	require.Contains(t, rig.Await(h, h.SecurityGroups(), "web", host.Failed).Error, "not permitted")
	release()
	rig.Unmake(h, h.SecurityGroups(), "web")
	require.Equal(t, before, wiring(h))
}
