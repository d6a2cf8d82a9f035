package bench

import (
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"drover/api/host"
	"drover/internal/testenv"
	"drover/test/rig"
)

// byHand makes the namespace, links and addresses that the agent makes for a VPC with a subnet, $1 times.
// It has no filter, DHCP server, metadata server or record.
const byHand = `mount -t tmpfs tmpfs /run
for i in $(seq "$1"); do
	ip netns add "vp-$i"
	ip -n "vp-$i" link set lo up
	ip -n "vp-$i" address add 169.254.169.254/32 dev lo
	ip -n "vp-$i" link add br0 up type bridge
	ip -n "vp-$i" address add 10.20.1.1/24 dev br0
	ip link add vx0 netns "vp-$i" type vxlan id "$i" dstport 4789 nolearning
	ip -n "vp-$i" link set vx0 master br0 up
done`

// kernelCleanup is left after each run, because the kernel frees namespaces later, under a lock that the next run needs.
const kernelCleanup = 2 * time.Second

type vpcRuns struct{ took, helpersMiB, agentMiB samples }

// inTurn waits for each VPC and each subnet to run before it asks for the next.
func inTurn(h *rig.Host, vpcs int) {
	for i := range vpcs {
		h.Network(strconv.Itoa(i))
	}
}

// askThenWait sends the requests one after another, and then waits for every subnet, and so for its VPC.
func askThenWait(h *rig.Host, vpcs int) {
	for i := range vpcs {
		vpc, err := h.VPCs().Create(h.T.Context(), host.VPCRequest{Name: fmt.Sprint("vp-", i), CIDR: "10.20.0.0/16"})
		require.NoError(h.T, err)
		_, err = h.Subnets().Create(h.T.Context(), host.SubnetRequest{Name: fmt.Sprint("sn-", i), VPC: vpc.Name, CIDR: "10.20.1.0/24"})
		require.NoError(h.T, err)
	}
	for i := range vpcs {
		rig.Await(h, h.Subnets(), fmt.Sprint("sn-", i), host.Running)
	}
}

func (r *vpcRuns) measure(b *testing.B, create func(*rig.Host, int), vpcs int) {
	h := rig.NewHost(b)
	// As /run is on a real host. The records stay on disk.
	require.NoError(b, os.Mkdir(h.Path("run"), 0o755))
	require.NoError(b, syscall.Mount("tmpfs", h.Path("run"), "tmpfs", 0, "mode=755"))
	h.Start()
	r.took.time(func() { create(h, vpcs) })
	var pss float64
	helpers := h.Children()
	for pid := range helpers {
		pss += memoryMiB(b, pid, "smaps_rollup", "Pss")
	}
	require.GreaterOrEqual(b, len(helpers), vpcs, "each VPC has a helper")
	r.helpersMiB.add(pss / float64(vpcs))
	r.agentMiB.add(memoryMiB(b, h.Pid(), "smaps_rollup", "Pss"))

	// PowerOff cannot remove a mount, nor find the helpers without it.
	h.Kill()
	for pid := range helpers {
		require.NoError(b, syscall.Kill(pid, syscall.SIGKILL))
	}
	require.NoError(b, syscall.Unmount(h.Path("run"), syscall.MNT_DETACH))
	h.PowerOff()
	time.Sleep(kernelCleanup)
}

func BenchmarkVPCs(b *testing.B) {
	testenv.Root(b)
	testenv.Programs(b, "ip", "unshare")
	few := sized(100, 10)
	var commands samples
	var some, serial, many vpcRuns
	for range sized(3, 1) {
		commands.time(func() { run(b, "unshare", "--net", "--mount", "sh", "-ec", byHand, "sh", strconv.Itoa(few)) })
		time.Sleep(kernelCleanup)
		some.measure(b, askThenWait, few)
		serial.measure(b, inTurn, few)
	}
	report(b, fmt.Sprint(few), figures{
		"s": some.took.median(), "ip-s": commands.median(), "x-ip": some.took.median() / commands.median(),
		"helpers-MiB/VPC": some.helpersMiB.median(),
	})
	report(b, fmt.Sprint(few, "-in-turn"), figures{"s": serial.took.median(), "x-ip": serial.took.median() / commands.median()})
	many.measure(b, askThenWait, 10*few)
	report(b, fmt.Sprint(10*few), figures{
		"s": many.took.median(), fmt.Sprint("x-", few): many.took.median() / some.took.median(),
		"helpers-MiB/VPC": many.helpersMiB.median(), "agent-MiB": many.agentMiB.median(),
	})
}

func run(b *testing.B, argv ...string) {
	output, err := exec.Command(argv[0], argv[1:]...).CombinedOutput()
	require.NoError(b, err, "%s", output)
}
