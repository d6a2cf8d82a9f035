package bench

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"drover/api/host"
	"drover/internal/host/qga"
	"drover/internal/testenv"
	"drover/test/rig"
)

var probe = []string{"/bin/true"}

// boots are the cold boots of the tiny guest by one means.
type boots struct {
	// total runs from the request until the guest has run a command.
	total samples
	// outside leaves out the guest's own boot: it is the time until the machine runs, plus that of a command afterwards.
	outside samples
}

// measure takes a launch, which returns once the machine runs, and a command, which waits for the guest's agent.
func (r *boots) measure(launch, command func()) {
	var launching, commands samples
	r.total.time(func() {
		launching.time(launch)
		command()
	})
	for range 5 {
		commands.time(command)
	}
	r.outside.add(launching.median() + commands.median())
}

func BenchmarkColdBoot(b *testing.B) {
	h := rig.StartHost(b, "")
	subnet := h.Network("bench").Name
	// The other two have no DHCP server, and applying a lease is work for the guest. So no guest gets one.
	h.ShInVPC("vp-bench", "nft 'table ip bench { chain in { type filter hook input priority 0; udp dport 67 drop; }; }'")
	daemon := startLibvirt(b)
	// The first boot by each pays for probing QEMU and for reading it from disk.
	argv := bootByAgent(b, h, subnet, new(boots))
	daemon.boot(new(boots))

	var agent, bare, libvirt boots
	pairs, wins := sized(15, 1), 0.0
	for i := range pairs {
		bootByAgent(b, h, subnet, &agent)
		bootBare(b, argv, &bare)
		daemon.boot(&libvirt)
		if agent.total[i] < libvirt.total[i] {
			wins++
		}
	}
	report(b, "total", figures{
		"s": agent.total.median(), "qemu-s": bare.total.median(), "libvirt-s": libvirt.total.median(),
		"x-libvirt": agent.total.median() / libvirt.total.median(), "pairs": float64(pairs), "pairs-won": wins,
	})
	report(b, "outside-the-guest", figures{
		"qemu-s": bare.outside.median(), "added-s": agent.outside.median() - bare.outside.median(),
		"libvirt-added-s": libvirt.outside.median() - bare.outside.median(),
	})
}

// freshDisk is synced, so that writing it back delays nobody's start.
func freshDisk(b *testing.B, dir string) string {
	path := filepath.Join(dir, "disk.qcow2")
	run(b, "cp", "--no-preserve=mode", testenv.TinyGuest(b), path)
	run(b, "sync", path)
	return path
}

// bootByAgent returns the command line that the agent gave QEMU.
func bootByAgent(b *testing.B, h *rig.Host, subnet string, into *boots) []string {
	request := host.VMRequest{
		Name: "tiny", Memory: 256,
		Interfaces: []host.Interface{{Subnet: subnet, Primary: true}},
		Storage:    []host.Disk{{Dev: "vda", Path: freshDisk(b, h.Path("disks"))}},
	}
	ref := host.Ref{Name: request.Name}
	into.measure(func() { rig.Make(h, h.VMs(), request) }, func() {
		rig.Eventually(b, "the guest agent", func() (bool, string) {
			result, err := h.Exec(b.Context(), ref, host.ExecRequest{Argv: probe})
			return err == nil && result.ExitCode == 0, fmt.Sprint(result, err)
		})
	})
	pids := h.ChildrenLike("qemu-system")
	require.Len(b, pids, 1)
	argv, err := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pids[0]))
	require.NoError(b, err)
	_, err = h.DestroyVM(b.Context(), ref)
	require.NoError(b, err)
	rig.Await(h, h.VMs(), request.Name, host.Deleted)
	return strings.Split(strings.TrimSuffix(string(argv), "\x00"), "\x00")
}

// withPaths puts files in dir, and a new tap, where the agent passed descriptors.
func withPaths(argv []string, dir, disk string) []string {
	line := strings.Join(argv, "\n")
	for _, rule := range [][2]string{
		{`\n-add-fd\n.*`, ""},
		{`(socket,id=(\w+)),fd=\d+`, "$1,path=" + dir + "/$2.sock"},
		{`(tap,id=\w+),fd=\d+`, "$1,script=no,downscript=no"},
		{`logfile=/dev/fdset/\d+`, "logfile=" + dir + "/serial.log"},
		{`/dev/fdset/\d+`, disk},
	} {
		line = regexp.MustCompile(rule[0]).ReplaceAllString(line, rule[1])
	}
	return strings.Split(line, "\n")
}

func bootBare(b *testing.B, agentArgv []string, into *boots) {
	dir := b.TempDir()
	argv := withPaths(agentArgv, dir, freshDisk(b, dir))
	guest := guestAt(filepath.Join(dir, "agent.sock"))
	defer guest.Close()
	var qemu *rig.Process
	into.measure(func() {
		qemu = rig.Start(b, exec.Command(argv[0], argv[1:]...))
		awaitMonitor(b, qemu, filepath.Join(dir, "control.sock"))
	}, func() { runProbe(b, guest) })
	qemu.Kill()
}

// awaitMonitor returns once QEMU has answered a command, which it does when the machine runs.
func awaitMonitor(b *testing.B, qemu *rig.Process, socket string) {
	conn, err := net.Dial("unix", socket)
	for ; err != nil && !qemu.Exited(); conn, err = net.Dial("unix", socket) {
		time.Sleep(time.Millisecond)
	}
	require.NoError(b, err)
	defer conn.Close()
	_, err = fmt.Fprintln(conn, `{"execute":"qmp_capabilities"}`)
	require.NoError(b, err)
	var reply struct{ Return json.RawMessage }
	for replies := json.NewDecoder(conn); reply.Return == nil; {
		require.NoError(b, replies.Decode(&reply))
	}
}

func guestAt(socket string) *qga.Client {
	return qga.New(func(ctx context.Context) (net.Conn, error) { return new(net.Dialer).DialContext(ctx, "unix", socket) })
}

func runProbe(b *testing.B, guest *qga.Client) {
	pid, err := guest.Exec(b.Context(), probe, nil)
	require.NoError(b, err)
	rig.Eventually(b, "the command", func() (bool, string) {
		status, err := guest.ExecStatus(b.Context(), pid)
		require.NoError(b, err)
		return status.Exited && status.ExitCode == 0, fmt.Sprint(status)
	})
}
