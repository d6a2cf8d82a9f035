//go:build linux

package shipping

import (
	"context"
	"debug/elf"
	"errors"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"drover/internal/host/qga"
	"drover/internal/testenv"
	"drover/test/rig"
)

// guestPrelude is what every script in the guest may call.
const guestPrelude = `
api() { curl -sS --fail-with-body -H "Authorization: Bearer $(head -n1 /var/lib/drover/token)" "127.0.0.1:8080$1" ${2:+-d "$2"}; }
ready() { curl -sSf --retry 120 --retry-delay 1 --retry-all-errors -o /dev/null "127.0.0.1:$1/readyz"; }
agent() { systemctl show --value -p MainPID drover-agent; }
helpers() { grep -vx "$(agent)" /sys/fs/cgroup/system.slice/drover-agent.service/cgroup.procs; }
`

func TestPackagesUnderSystemd(t *testing.T) {
	testenv.Full(t)
	t.Parallel()
	sh := bootDebian(t, buildDist(t))

	sh("cd /root; tar -xf /dev/vdb; apt-get install -y ./*.deb; ready 8080")
	assert.Equal(t, "enabled\ndisabled", sh("systemctl is-enabled drover-agent drover-provider"))
	sh(`api /vpcs '{"name":"vp-shop","cidr":"10.20.0.0/16"}'; api '/vpcs/vp-shop?wait=running'
		api /subnets '{"name":"sn-front","vpc":"vp-shop","cidr":"10.20.1.0/24"}'; api '/subnets/sn-front?wait=running'`)

	const survivors = "helpers; stat -c %i /run/netns/vp-shop /run/drover/dhcp/*.sock; ip -n vp-shop -o link | cut -d: -f1,2"
	before := sh(survivors)
	t.Logf("helpers, inodes of the namespace and the DHCP socket, and links:\n%s", before)
	for _, event := range []string{
		"systemctl restart drover-agent",
		"systemctl stop drover-agent; systemctl start drover-agent",
		"echo '# edited' >>/etc/drover/agent.yml; dpkg -i /root/drover-agent_*.deb",
	} {
		agent := sh("agent")
		sh(event + "; ready 8080")
		assert.NotEqual(t, agent, sh("agent"), "the agent's process after %s", event)
		assert.Contains(t, sh("api /subnets/sn-front"), `"state":"running"`)
		assert.Equal(t, before, sh(survivors), "after %s", event)
	}
	assert.Equal(t, "# edited", sh("tail -n1 /etc/drover/agent.yml"))

	// The manual's steps, with the simulator for Proxmox.
	sh(`systemd-run --unit sim drover sim --dir /root/sim; until [ -e /root/sim/sim.json ]; do sleep 1; done
		cd /root/sim; mv ca.pem pve-root-ca.pem; install -m 640 -g drover token pve-root-ca.pem /etc/drover/
		sed -i -E '/_(PROXMOX_|NODES)/s/^#//; s|https://pve1.*|https://127.0.0.1:8006|' /etc/drover/provider.env
		systemctl enable --now drover-provider; ready 9091 || { journalctl -u drover-provider; false; }`)
	sh(`id=$(drover machine list | grep -om1 'proxmox/[^ ]*'); echo 'kubeadm join' >/root/blob
		drover machine create $id; drover machine configure $id --cluster blue --bootstrap-file /root/blob
		systemctl restart drover-provider; ready 9091; drover machine drain $id --yes; drover machine delete $id --yes`)
	assert.Equal(t, "drover\nroot", sh("stat -c %U /var/lib/drover-provider/proxmox.db /var/lib/drover/agent.db"))
	sh("systemctl stop sim; rm /etc/drover/token /etc/drover/pve-root-ca.pem")

	sh("dpkg --purge drover drover-agent; test ! -e /etc/drover; test -e /var/lib/drover/agent.db")
	assert.Empty(t, sh("find /etc/systemd -name 'drover*'"))
	assert.Equal(t, before, sh(survivors), "after a purge")
}

// buildDist does what make dist does, for amd64, and returns the directory.
func buildDist(t *testing.T) string {
	testenv.Programs(t, "dpkg-deb")
	dist := t.TempDir()
	run(t, checkout, "env", "VERSION=1.2.3", "scripts/dist", dist, "amd64")
	assert.Len(t, strings.Split(run(t, dist, "sha256sum", "--check", "SHA256SUMS"), "\n"), 4)
	for _, name := range []string{"drover", "drover-agent"} {
		path := filepath.Join(dist, "linux-amd64", name)
		assert.Contains(t, run(t, dist, path, "version"), "1.2.3")
		program, err := elf.Open(path)
		require.NoError(t, err)
		assert.Nil(t, program.Section(".interp"), "%s must be static", name)
		require.NoError(t, program.Close())
	}
	return dist
}

// bootDebian starts a guest with no network, whose second disk is a tar file of the packages.
// The function it returns runs a script there, which must succeed.
func bootDebian(t *testing.T, dist string) func(script string) string {
	dir, err := os.MkdirTemp("", "guest") // shorter than t.TempDir, for the socket's sake
	require.NoError(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	require.NoError(t, os.Symlink(testenv.DebianGuest(t), filepath.Join(dir, "disk")))
	run(t, dist, "sh", "-c", `tar -cf "$0" *.deb`, filepath.Join(dir, "packages"))
	cmd := exec.Command("qemu-system-x86_64", strings.Fields(`
		-accel tcg -M q35 -m 1024 -nodefaults -no-user-config -display none -nic none -serial stdio -device virtio-rng-pci
		-drive if=virtio,format=qcow2,snapshot=on,file=disk -drive if=virtio,format=raw,readonly=on,file=packages
		-chardev socket,id=agent,path=agent,server=on,wait=off
		-device virtio-serial-pci -device virtserialport,chardev=agent,name=org.qemu.guest_agent.0`)...)
	cmd.Dir = dir
	rig.Start(t, cmd)
	agent := qga.New(func(context.Context) (net.Conn, error) { return net.Dial("unix", filepath.Join(dir, "agent")) })
	t.Cleanup(agent.Close)
	patiently(t, "the guest agent", func() error { return agent.Ping(t.Context()) })

	return func(script string) string {
		t.Helper()
		t.Log(script)
		pid, err := agent.Exec(t.Context(), []string{"sh", "-ec", guestPrelude + script}, nil)
		require.NoError(t, err)
		var status qga.Status
		patiently(t, script, func() (err error) {
			if status, err = agent.ExecStatus(t.Context(), pid); err == nil && !status.Exited {
				return errors.New("it still runs")
			}
			return err
		})
		require.Zero(t, status.ExitCode+status.Signal, "%s: %s%s", script, status.Stdout, status.Stderr)
		return strings.TrimSpace(string(status.Stdout))
	}
}
