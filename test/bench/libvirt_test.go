package bench

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"drover/internal/testenv"
	"drover/test/rig"
)

// libvirtScript runs in namespaces of its own, and has its socket in the directory $1. Nothing that libvirtd writes
// reaches the machine. Its /dev lacks kvm, because probing a KVM that does not work can take half a minute for each VM.
const libvirtScript = `cd "$1"
umount --lazy /sys
mount -t sysfs -o ro sysfs /sys
for dir in /run /var/lib /var/log /var/cache /etc/libvirt; do mount -t tmpfs tmpfs $dir; done
mkdir dev
mount -t tmpfs tmpfs dev
mkdir dev/net
for device in null zero random urandom net/tun; do touch dev/$device; mount --bind /dev/$device dev/$device; done
mount --rbind dev /dev
{ cat /etc/passwd; echo libvirt-qemu:x:64055:64055::/:/bin/false; } >passwd
{ cat /etc/group; echo libvirt-qemu:x:64055:; } >group
mount --bind passwd /etc/passwd
mount --bind group /etc/group
printf '%s\n' "unix_sock_dir=\"$1\"" 'auth_unix_rw="none"' >/etc/libvirt/libvirtd.conf
printf '%s\n' 'user="root"' 'group="root"' 'security_driver="none"' 'cgroup_controllers=[]' 'namespaces=[]' \
	'stdio_handler="file"' >/etc/libvirt/qemu.conf
libvirtd &
wait # as the first process, the shell must reap QEMU`

// libvirtDomain is the machine that the agent makes, for a directory and a disk. The guest agent's port is hidden from
// libvirt, so that the benchmark can wait on it directly and libvirt is not charged for polling with virsh.
const libvirtDomain = `<domain type="qemu" xmlns:qemu="http://libvirt.org/schemas/domain/qemu/1.0">
<name>tiny</name><memory unit="MiB">256</memory><vcpu>1</vcpu>
<os><type arch="x86_64" machine="pc">hvm</type></os>
<features><acpi/></features>
<cpu mode="custom" check="none"><model>qemu64</model>
  <feature name="ssse3"/><feature name="sse4.1"/><feature name="sse4.2"/><feature name="popcnt"/></cpu>
<devices>
  <disk type="file"><driver name="qemu" type="qcow2"/><source file="%[2]s"/><target dev="vda"/><boot order="1"/></disk>
  <interface type="ethernet"><model type="virtio"/><driver name="qemu"/><rom enabled="no"/></interface>
  <serial type="file"><source path="%[1]s/serial.log"/></serial>
  <video><model type="vga" vram="4096"/></video>
  <rng model="virtio"><backend model="random">/dev/urandom</backend></rng>
  <controller type="virtio-serial" ports="2"/><controller type="usb" model="none"/><memballoon model="none"/>
</devices>
<qemu:commandline>
  <qemu:arg value="-chardev"/><qemu:arg value="socket,id=agent,path=%[1]s/agent.sock,server=on,wait=off"/>
  <qemu:arg value="-device"/><qemu:arg value='{"driver":"virtserialport","chardev":"agent","name":"org.qemu.guest_agent.0"}'/>
</qemu:commandline>
</domain>`

type libvirtDaemon struct {
	b   *testing.B
	dir string
}

func startLibvirt(b *testing.B) libvirtDaemon {
	testenv.Programs(b, "libvirtd", "virsh", "unshare")
	d := libvirtDaemon{b, b.TempDir()}
	process := rig.Start(b, exec.Command("unshare", "--net", "--mount-proc", "--pid", "--kill-child", "sh", "-ec", libvirtScript, "sh", d.dir))
	rig.Eventually(b, "libvirtd", func() (bool, string) {
		require.False(b, process.Exited(), "libvirtd ended")
		_, err := os.Stat(d.socket())
		return err == nil, fmt.Sprint(err)
	})
	return d
}

func (d libvirtDaemon) socket() string { return filepath.Join(d.dir, "libvirt-sock") }

func (d libvirtDaemon) virsh(command, argument string) {
	run(d.b, "virsh", "--connect", "qemu+unix:///system?socket="+d.socket(), command, argument)
}

func (d libvirtDaemon) boot(into *boots) {
	domain := rig.WriteFile(d.b, "domain.xml", fmt.Sprintf(libvirtDomain, d.dir, freshDisk(d.b, d.dir)))
	guest := guestAt(filepath.Join(d.dir, "agent.sock"))
	defer guest.Close()
	into.measure(func() { d.virsh("create", domain) }, func() { runProbe(d.b, guest) })
	d.virsh("destroy", "tiny")
}
