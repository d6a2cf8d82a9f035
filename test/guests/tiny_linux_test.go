package guests

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"drover/internal/host/qga"
	"drover/internal/testenv"
)

func TestTinyGuestWithoutNetwork(t *testing.T) {
	t.Parallel()
	m := boot(t, nil, testenv.TinyGuest(t), `-M q35 -m 256 -device virtio-scsi-pci -device scsi-hd,drive=disk,bootindex=0
		-blockdev null-co,node-name=data,read-zeroes=on -device virtio-blk-pci,drive=data`)
	assert.Equal(t, "sda\nvda", m.sh("ls /sys/block"))
	m.sh("ping -c 1 127.0.0.1; touch /tmp/file; for applet in $(busybox --list); do test -x /bin/$applet; done")

	console := m.dial("console")
	defer console.Close()
	fmt.Fprintln(console, "\ntouch /run/typed")
	m.awaitFile("/run/typed")

	const bootID = "/proc/sys/kernel/random/boot_id"
	first := m.sh("echo kept >/var/lib/file; cat " + bootID)
	require.NoError(t, m.agent.Shutdown(t.Context(), qga.Reboot))
	m.eventually("it has rebooted", func() bool {
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
		defer cancel()
		id, err := m.agent.ReadFile(ctx, bootID, 100)
		return err == nil && strings.TrimSpace(string(id)) != first
	})
	assert.Equal(t, "kept", m.sh("cat /var/lib/file"))

	require.NoError(t, m.agent.Shutdown(t.Context(), qga.PowerOff))
	m.eventually("it is off", m.isOff)
}

func TestTinyGuestLeasesOnEveryNIC(t *testing.T) {
	t.Parallel()
	image := testenv.TinyGuest(t)
	// Nothing answers on the first NIC.
	m := boot(t, dhcpNamespace(t), image, `-M pc -m 256 -device virtio-blk-pci,drive=disk
		-netdev tap,id=n0,ifname=silent,script=no,downscript=no -device virtio-net-pci,netdev=n0,romfile=
		-netdev tap,id=n1,ifname=plain,script=no,downscript=no -device virtio-net-pci,netdev=n1,romfile=
		-netdev tap,id=n2,ifname=routed,script=no,downscript=no`)

	m.awaitFile("/run/lease.eth1")
	assert.Contains(t, m.sh("ip route"), "default via 10.77.1.1 dev eth1")
	assert.Equal(t, "1450", m.sh("cat /sys/class/net/eth1/mtu"))
	assert.Equal(t, "nameserver 10.77.1.53", m.sh("cat /etc/resolv.conf"))
	assert.Equal(t, "leased-name", m.sh("hostname"))

	m.qmp("device_add", `{"driver": "virtio-net-pci", "netdev": "n2", "mac": "52:54:00:00:00:02", "romfile": ""}`)
	m.awaitFile("/run/lease.eth2")
	routes := m.sh("ping -c 1 10.77.2.1 >&2; ip route show dev eth2")
	assert.Contains(t, routes, "10.88.0.0/16 via 10.77.2.2")
	assert.Contains(t, routes, "10.99.0.1 dev eth2 scope link")
	assert.NotContains(t, routes, "default", "option 121 overrides option 3")

	m.qmp("system_powerdown", "{}")
	m.eventually("it is off", m.isOff)
}

// dhcpNamespace starts dnsmasq in a new network namespace, and returns the command that enters it.
func dhcpNamespace(t *testing.T) []string {
	testenv.Root(t)
	testenv.Programs(t, "unshare", "nsenter", "ip", "dnsmasq")
	dir := t.TempDir()
	pid, _ := start(t, dir, []string{"unshare", "--net", "sh", "-ec", `
		for tap in silent plain routed; do ip tuntap add $tap mode tap; ip link set $tap up; done
		ip addr add 10.77.1.1/24 dev plain
		ip addr add 10.77.2.1/24 dev routed
		touch ready
		exec dnsmasq --no-daemon --conf-file=/dev/null --leasefile-ro --port=0 --no-ping --except-interface=silent \
			--dhcp-range=set:plain,10.77.1.10,10.77.1.20 --dhcp-range=set:routed,10.77.2.10,10.77.2.20 \
			--dhcp-option=tag:plain,6,10.77.1.53 --dhcp-option=tag:plain,26,1450 --dhcp-option=tag:plain,12,leased-name \
			--dhcp-option=tag:routed,121,10.88.0.0/16,10.77.2.2,10.99.0.1/32,0.0.0.0`})
	require.Eventually(t, func() bool {
		_, err := os.Stat(filepath.Join(dir, "ready"))
		return err == nil
	}, time.Minute, 20*time.Millisecond)
	return []string{"nsenter", "--net", "--target", fmt.Sprint(pid)}
}
