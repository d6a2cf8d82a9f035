package qemuguest

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"strings"
	"syscall"

	"drover/internal/host/qga"
)

const diskFile = "disk.qcow2"

// process is one run of QEMU.
type process struct {
	cmd     *exec.Cmd
	agent   *qga.Client
	ended   chan struct{}
	epitaph string // how it ended; set before ended is closed
}

// arguments names files relative to the guest's directory, so that no path needs QEMU's quoting.
// The size is the tiny guest's, whatever the VM's configuration says.
func arguments(hostname string) []string {
	return []string{
		"-machine", "q35,smm=off", "-accel", "tcg,tb-size=64", "-m", "256", "-smp", "1",
		"-nodefaults", "-no-user-config", "-display", "none", "-nic", "none",
		"-smbios", "type=1,serial=ds=nocloud;h=" + strings.ReplaceAll(hostname, ",", ",,"),
		"-drive", "if=virtio,format=qcow2,cache=unsafe,file=" + diskFile,
		"-serial", "file:console.log",
		"-chardev", "socket,id=agent,fd=3",
		"-device", "virtio-serial-pci",
		"-device", "virtserialport,chardev=agent,name=org.qemu.guest_agent.0",
	}
}

func startQEMU(dir, hostname string) (*process, error) {
	ours, theirs, err := socketPair()
	if err != nil {
		return nil, err
	}
	defer theirs.Close()
	var stderr bytes.Buffer
	cmd := exec.Command(qemuSystem, arguments(hostname)...)
	cmd.Dir, cmd.Stderr, cmd.ExtraFiles = dir, &stderr, []*os.File{theirs}
	release, err := startTethered(cmd)
	if err != nil {
		ours.Close()
		return nil, err
	}
	p := &process{
		cmd:   cmd,
		agent: qga.New(func(context.Context) (net.Conn, error) { return keptOpen{ours}, nil }),
		ended: make(chan struct{}),
	}
	go func() {
		_ = cmd.Wait() // ProcessState tells the same
		p.epitaph = strings.TrimSpace(fmt.Sprintln(cmd.ProcessState, &stderr))
		release()
		ours.Close()
		close(p.ended)
	}()
	return p, nil
}

func (p *process) running() bool {
	select {
	case <-p.ended:
		return false
	default:
		return true
	}
}

func (p *process) kill() {
	_ = p.cmd.Process.Kill() // fails only if it has ended
	<-p.ended
}

// startTethered starts cmd so that it dies with this process, even by SIGKILL. Call release once cmd has ended.
//
// macOS has no parent-death signal. Instead cmd shares a process group with a shell that reads from a pipe of ours,
// and kills the group when the pipe closes.
func startTethered(cmd *exec.Cmd) (release func(), err error) {
	watcher := exec.Command("/bin/sh", "-c", "read -r line; kill -KILL 0")
	watcher.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	tether, err := watcher.StdinPipe()
	if err != nil {
		return nil, err
	}
	if err := watcher.Start(); err != nil {
		return nil, err
	}
	release = func() {
		tether.Close()
		_ = watcher.Wait() // it kills itself
	}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pgid: watcher.Process.Pid}
	if err := cmd.Start(); err != nil {
		release()
		return nil, err
	}
	return release, nil
}

// socketPair makes the agent's channel. It has no path, so none can be too long.
func socketPair() (ours net.Conn, theirs *os.File, err error) {
	syscall.ForkLock.RLock()
	fds, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	if err == nil {
		syscall.CloseOnExec(fds[0])
		syscall.CloseOnExec(fds[1])
	}
	syscall.ForkLock.RUnlock()
	if err != nil {
		return nil, nil, os.NewSyscallError("socketpair", err)
	}
	file, theirs := os.NewFile(uintptr(fds[0]), "agent"), os.NewFile(uintptr(fds[1]), "agent")
	defer file.Close()
	if ours, err = net.FileConn(file); err != nil {
		theirs.Close()
		return nil, nil, err
	}
	return ours, theirs, nil
}

// keptOpen survives the client's hanging up, because a socket pair cannot be dialled again.
type keptOpen struct{ net.Conn }

func (keptOpen) Close() error { return nil }
