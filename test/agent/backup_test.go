package agent

import (
	"crypto/sha256"
	"fmt"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"drover/api/host"
	"drover/internal/host/netns"
	"drover/internal/store"
	"drover/internal/store/storetest"
	"drover/test/rig"
)

func mustRun(t *testing.T, h *rig.Host, args ...string) string {
	t.Helper()
	code, output := h.Command(args...)
	require.Zero(t, code, output)
	return output
}

func refusalOf(t *testing.T, h *rig.Host, args ...string) string {
	t.Helper()
	code, output := h.Command(args...)
	require.Equal(t, 1, code, output)
	return output
}

func power(t *testing.T, h *rig.Host, vm string, action host.PowerAction, want host.State) {
	t.Helper()
	_, err := h.Power(h.Context(), host.Ref{Name: vm}, action, true)
	require.NoError(t, err)
	rig.Await(h, h.VMs(), vm, want)
}

func TestRestoreEndsNoVMAndReportsNewerOnes(t *testing.T) {
	t.Parallel()
	h := rig.StartHost(t, watchful)
	h.Network("a")
	h.Sh("truncate -s 1M " + h.Path("disks/base.raw"))
	rig.Make(h, h.Images(), host.ImageRequest{Name: "base", Source: h.Path("disks/base.raw")})
	rig.Make(h, h.VMs(), rig.BlankVM("started", "sn-a"))
	power(t, h, "started", host.Stop, host.Stopped)
	rig.Make(h, h.VMs(), rig.BlankVM("deleted", "sn-a"))
	backup := h.Path("agent.backup")
	mustRun(t, h, "backup", backup)

	power(t, h, "started", host.Start, host.Running)
	rig.Unmake(h, h.VMs(), "deleted")
	request := rig.BlankVM("newer", "sn-a")
	request.Storage = []host.Disk{{Dev: "vda", Image: "base"}}
	newer := h.Path("data/vms", rig.Make(h, h.VMs(), request).ID)
	qemus := h.ChildrenLike("qemu-system")
	require.Contains(t, refusalOf(t, h, "restore", backup, "--disconnect-unknown"), "locked by another process")
	h.Kill()
	require.Contains(t, refusalOf(t, h, "backup", backup), "connection refused")
	require.Contains(t, refusalOf(t, h, "restore", backup, "--disconnect-unknown"), "already holds state")

	h.Sh("cd " + h.Dir + "; rm data/agent.db; mv data/agent.db.key kept.key")
	require.Contains(t, refusalOf(t, h, "restore", backup), "put the key")
	h.Sh("printf %064d 0 >" + h.Path("data/agent.db.key"))
	require.Contains(t, refusalOf(t, h, "restore", backup), "not the one it was stored with")
	require.NoError(t, os.Rename(h.Path("kept.key"), h.Path("data/agent.db.key")))
	require.Contains(t, refusalOf(t, h, "restore", h.Path("agent.yml")), "not a Drover backup")
	require.Contains(t, refusalOf(t, h, "restore", backup), "would lose their network")
	require.NoFileExists(t, h.Path("data/agent.db"))
	require.Contains(t, mustRun(t, h, "restore", backup, "--disconnect-unknown"), newer+" (running")

	h.Start()
	h.AwaitLog(`a VM has no record.* dir=` + newer)
	rig.Await(h, h.VMs(), "started", host.Running)
	require.Contains(t, rig.Await(h, h.VMs(), "deleted", host.Failed).Error, "open disk vda")
	awaitPatrols(t, h, 2)
	_, err := h.DestroyVM(h.Context(), host.Ref{Name: "deleted"})
	require.NoError(t, err)
	rig.Await(h, h.VMs(), "deleted", host.Deleted)
	_, err = h.Images().Delete(h.Context(), host.Ref{Name: "base"})
	require.Equal(t, http.StatusConflict, host.StatusOf(err))
	require.ErrorContains(t, err, newer)
	require.Equal(t, qemus, h.ChildrenLike("qemu-system"))
	require.FileExists(t, newer+"/vda.qcow2")
}

func TestRestoreKeepsTheDiskOfAVMThatWasThenBeingCreated(t *testing.T) {
	t.Parallel()
	h := rig.StartHost(t, watchful)
	h.Network("a")
	disk := h.Path("data/vms", rig.Make(h, h.VMs(), rig.BlankVM("clone", "sn-a")).ID, "vda.qcow2")
	backup := h.Path("agent.backup")
	mustRun(t, h, "backup", backup)
	power(t, h, "clone", host.Stop, host.Stopped)
	h.Kill()
	h.Sh(fmt.Sprintf("rm %s; qemu-io -c 'write -P 7 0 512' %s", h.Path("data/agent.db"), disk))

	// The backup becomes one taken while the VM was being restored from a warm image, which begins by clearing its directory.
	file, err := os.Open(backup)
	require.NoError(t, err)
	defer file.Close()
	records, err := store.ReadBackup(file)
	require.NoError(t, err)
	record, _ := records.Get("vm/clone")
	earlier := strings.Replace(string(record), `"state":"running","built":true,"spec":{`, `"state":"creating","spec":{"boot":{"warm":"w"},`, 1)
	require.NotEqual(t, string(record), earlier)
	require.NoError(t, records.Commit(storetest.Put("vm/clone", earlier)))
	content, err := store.Backup(records)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(backup, content, 0o600))

	mustRun(t, h, "restore", backup)
	h.Start()
	rig.Await(h, h.VMs(), "clone", host.Running)
	power(t, h, "clone", host.Stop, host.Stopped)
	h.Sh("qemu-io -r -c 'read -P 7 0 512' " + disk)
}

func TestRestoreFinishesAVMThatNeverRan(t *testing.T) {
	t.Parallel()
	h := rig.StartHost(t, "")
	h.Network("a")
	content, release := make([]byte, 1<<20), make(chan struct{})
	var listener net.Listener
	require.NoError(t, netns.Do(h.Namespace, func() (err error) { listener, err = net.Listen("tcp", "127.0.0.1:0"); return err }))
	defer listener.Close()
	go func() {
		_ = http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { // ends with the listener
			<-release
			_, _ = w.Write(content)
		}))
	}()
	_, err := h.Images().Create(h.Context(), host.ImageRequest{Name: "slow", Source: "http://" + listener.Addr().String(), SHA256: fmt.Sprintf("%x", sha256.Sum256(content))})
	require.NoError(t, err)
	request := rig.BlankVM("vm", "sn-a")
	request.Storage = append(request.Storage, host.Disk{Dev: "vdb", Image: "slow"})
	vm, err := h.VMs().Create(h.Context(), request)
	require.NoError(t, err)
	rig.Eventually(t, "the first of its disks", func() (bool, string) {
		_, err := os.Stat(h.Path("data/vms", vm.ID, "vda.qcow2"))
		return err == nil, h.Log()
	})
	mustRun(t, h, "backup", h.Path("agent.backup"))
	h.Kill()
	close(release)
	require.NoError(t, os.Remove(h.Path("data/agent.db")))

	mustRun(t, h, "restore", h.Path("agent.backup"))
	h.Start()
	rig.Await(h, h.VMs(), "vm", host.Running)
}

func TestBackupReplacesNothingButABackup(t *testing.T) {
	t.Parallel()
	h := rig.StartHost(t, "")
	h.Sh("cd " + h.Dir + "; mkfifo pipe; ln -s /proc/self/fd/1 stdout; : >empty")
	for _, name := range []string{"pipe", "stdout", "data/agent.db", "data/agent.db.key"} {
		require.Contains(t, refusalOf(t, h, "backup", h.Path(name)), "is not a backup")
	}
	for range 2 {
		mustRun(t, h, "backup", h.Path("empty"))
	}
}

func TestLostAndFoundIsNoUnknownVM(t *testing.T) {
	t.Parallel()
	h := rig.StartHost(t, "")
	h.Sh("cd " + h.Dir + "; mkdir data/vms/lost+found; truncate -s 1M disks/base.raw")
	rig.Make(h, h.Images(), host.ImageRequest{Name: "base", Source: h.Path("disks/base.raw")})
	rig.Unmake(h, h.Images(), "base")
}

func TestBackupOverMutualTLS(t *testing.T) {
	t.Parallel()
	ca := rig.NewCA(t)
	served, client := ca.Issue(t), ca.Issue(t)
	h := rig.NewHost(t)
	h.API = fmt.Sprintf(`{address: "", port: 8080, tls: {cert: %q, key: %q, client_ca: %q}}`, served.CertFile, served.KeyFile, ca.CertFile)
	h.Start()
	require.Contains(t, refusalOf(t, h, "backup", h.Path("backup")), "pass --cert and --key")
	args := []string{"backup", h.Path("backup"), "--cert", client.CertFile, "--key", client.KeyFile}
	mustRun(t, h, args...)
	require.Equal(t, "600\n", h.Sh("stat -c %a "+h.Path("backup")))

	h.Sh(fmt.Sprintf("sed -i 's|%s|%s|; s|%s|%s|' %s", served.CertFile, client.CertFile, served.KeyFile, client.KeyFile, h.Path("agent.yml")))
	require.Contains(t, refusalOf(t, h, args...), "certificate is not api.tls.cert")
}

// The samples must open for as long as Drover claims to read their format. Add new ones; never regenerate these.
func TestStoredFormatsStillOpen(t *testing.T) {
	t.Parallel()
	for name, install := range map[string]func(*testing.T, *rig.Host){
		"database": func(_ *testing.T, h *rig.Host) {
			h.Sh("gunzip <testdata/agent-format-1.db.gz >" + h.Path("data/agent.db"))
		},
		"backup": func(t *testing.T, h *rig.Host) { mustRun(t, h, "restore", "testdata/backup-format-1.gz") },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			h := rig.StartHost(t, impatient)
			h.Kill()
			h.Sh("rm " + h.Path("data/agent.db") + "; printf %064d 0 >" + h.Path("data/agent.db.key"))
			install(t, h)
			h.Start()
			require.True(t, rig.Await(h, h.VPCs(), "vp-a", host.Running).NAT)
			require.Equal(t, "10.20.1.0/24", rig.Await(h, h.Subnets(), "sn-a", host.Running).CIDR)
			require.Equal(t, "443", rig.Await(h, h.SecurityGroups(), "web", host.Running).Ingress[0].Ports)
			require.Equal(t, 2222, rig.Await(h, h.PortForwards(), "ssh", host.Running).HostPort)
			require.Equal(t, "192.0.2.40", rig.Await(h, h.FloatingIPs(), "www", host.Running).IP)
			require.Equal(t, []string{"web"}, rig.Await(h, h.VMs(), "vm", host.Stopped).Interfaces[0].SecurityGroups)
			image, err := h.Images().Get(h.Context(), host.Ref{Name: "base"})
			require.NoError(t, err)
			require.EqualValues(t, 1<<20, image.VirtualBytes)
			h.Sh("grep -r 'sample user-data' " + h.Path("run/metadata"))
		})
	}
}
