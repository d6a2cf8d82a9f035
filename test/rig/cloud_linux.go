package rig

import (
	"fmt"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/require"

	"drover/api/host"
	"drover/internal/testenv"
)

// Make creates a resource and waits until it runs.
func Make[Request any, Object host.Resource](h *Host, c host.Collection[Request, Object], request Request) Object {
	h.T.Helper()
	object, err := c.Create(h.Context(), request)
	require.NoError(h.T, err)
	return Await(h, c, object.GetStatus().Name, host.Running)
}

// Await waits for a resource to reach a state without failing.
func Await[Request any, Object host.Resource](h *Host, c host.Collection[Request, Object], name string, want host.State) Object {
	h.T.Helper()
	object, err := c.Wait(h.Context(), host.Ref{Name: name}, want)
	require.NoError(h.T, err)
	return object
}

// Unmake deletes a resource and waits until it is gone.
func Unmake[Request any, Object host.Resource](h *Host, c host.Collection[Request, Object], name string) {
	h.T.Helper()
	_, err := c.Delete(h.Context(), host.Ref{Name: name})
	require.NoError(h.T, err)
	Await(h, c, name, host.Deleted)
}

// Network makes the VPC vp-NAME (10.20.0.0/16) and its subnet sn-NAME (10.20.1.0/24).
func (h *Host) Network(name string) host.Subnet {
	h.T.Helper()
	Make(h, h.VPCs(), host.VPCRequest{Name: "vp-" + name, CIDR: "10.20.0.0/16"})
	return Make(h, h.Subnets(), host.SubnetRequest{Name: "sn-" + name, VPC: "vp-" + name, CIDR: "10.20.1.0/24"})
}

// CopyDisk puts a copy of an image among the host's disks, and returns its path.
func (h *Host) CopyDisk(image, name string) string {
	h.T.Helper()
	path := h.Path("disks", name+".qcow2")
	run(h.T, "cp", "--reflink=auto", "--no-preserve=mode", image, path)
	return path
}

// TinyVM asks for the tiny guest, on a disk of its own. An empty ip is allocated.
func (h *Host) TinyVM(name, subnet, ip string) host.VMRequest {
	h.T.Helper()
	return host.VMRequest{
		Name: name, Memory: 256,
		Interfaces: []host.Interface{{Subnet: subnet, IP: ip, Primary: true}},
		Storage:    []host.Disk{{Dev: "vda", Path: h.CopyDisk(testenv.TinyGuest(h.T), name)}},
	}
}

// BlankVM asks for a VM with nothing to boot, which costs next to no processor time. It ignores the power button.
func BlankVM(name, subnet string) host.VMRequest {
	return host.VMRequest{
		Name: name, Memory: 32,
		Interfaces: []host.Interface{{Subnet: subnet, Primary: true}},
		Storage:    []host.Disk{{Dev: "vda", SizeGiB: 1}},
	}
}

// TryInGuest runs a shell command in a guest, once its agent answers.
func (h *Host) TryInGuest(vm, command string) (result host.ExecResult) {
	h.T.Helper()
	Eventually(h.T, "the guest agent of "+vm, func() (bool, string) {
		var err error
		result, err = h.Exec(h.Context(), host.Ref{Name: vm}, host.ExecRequest{Argv: []string{"/bin/sh", "-c", command}, TimeoutSeconds: 300})
		return err == nil, fmt.Sprint(err)
	})
	return result
}

// InGuest repeats a shell command in a guest until it succeeds, and returns its output.
func (h *Host) InGuest(vm, command string) (output string) {
	h.T.Helper()
	Eventually(h.T, command+" in "+vm, func() (bool, string) {
		result := h.TryInGuest(vm, command)
		output = result.Stdout
		return result.ExitCode == 0, fmt.Sprintf("%+v", result)
	})
	return output
}

func run(t testing.TB, argv ...string) {
	t.Helper()
	output, err := exec.Command(argv[0], argv[1:]...).CombinedOutput()
	require.NoError(t, err, "%s", output)
}
