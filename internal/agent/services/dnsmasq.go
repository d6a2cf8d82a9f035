//go:build linux

package services

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"drover/internal/guest/dhcp"
)

// dnsmasq is one subnet's dnsmasq: a child of the helper, with no more rights than it.
type dnsmasq struct {
	program, bridge, stem string
	// onExit is called when it dies unasked.
	onExit func()
	run    *dnsmasqRun
}

type dnsmasqRun struct {
	process *os.Process
	config  []byte
	// link is the index of the bridge that it is bound to.
	link           uint32
	unwanted, done chan struct{}
}

// ensure restarts dnsmasq for any change, because a reload would keep the leases of old reservations.
func (d *dnsmasq) ensure(state dhcp.State) error {
	if d.check(state) == nil && d.hasFiles() {
		return nil
	}
	link, err := linkIndex(d.bridge)
	if err != nil {
		return err
	}
	d.stop()
	config := state.DnsmasqConfig(d.bridge)
	leases, _ := os.ReadFile(d.stem + leasesEnding)
	if err := errors.Join(
		ensureFile(d.stem+confEnding, config, private()),
		ensureFile(d.stem+leasesEnding, state.CurrentLeases(leases), private()),
	); err != nil {
		return err
	}
	if err := d.start(&dnsmasqRun{config: config, link: link, unwanted: make(chan struct{}), done: make(chan struct{})}); err != nil {
		d.stop()
		return fmt.Errorf("starting dnsmasq: %w", err)
	}
	return ensureFile(d.stem+pidEnding, fmt.Appendln(nil, d.run.process.Pid), private())
}

func (d *dnsmasq) hasFiles() bool {
	for _, ending := range dnsmasqEndings {
		if _, err := os.Stat(d.stem + ending); err != nil {
			return false
		}
	}
	return true
}

// check leaves missing files to hasFiles.
func (d *dnsmasq) check(state dhcp.State) error {
	if d.run == nil || isClosed(d.run.done) {
		return errors.New("dnsmasq is not running")
	}
	if status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", d.run.process.Pid)); bytes.Contains(status, []byte("State:\tT")) {
		return errors.New("dnsmasq is suspended")
	}
	if link, _ := linkIndex(d.bridge); link != d.run.link {
		return fmt.Errorf("dnsmasq is bound to an earlier %s", d.bridge)
	}
	if !bytes.Equal(d.run.config, state.DnsmasqConfig(d.bridge)) {
		return errors.New("dnsmasq runs with another configuration")
	}
	return unlessMissing(checkFile(d.stem+confEnding, d.run.config, private()))
}

func (d *dnsmasq) start(run *dnsmasqRun) error {
	log, err := os.OpenFile(d.stem+logEnding, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	// Only with --no-daemon does it keep its working directory, the one way that it has to its files.
	name := filepath.Base(d.stem)
	cmd := exec.Command(d.program, "--no-daemon", "--log-facility=-", "--conf-file="+name+confEnding, "--dhcp-leasefile="+name+leasesEnding)
	cmd.Dir, cmd.Env = filepath.Dir(d.stem), []string{"LC_ALL=C"}
	cmd.SysProcAttr = dnsmasqAttributes()
	output, err := cmd.StderrPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		log.Close()
		return fmt.Errorf("%w (it needs a host that allows unprivileged user namespaces; dhcp.backend two does not)", err)
	}
	run.process, d.run = cmd.Process, run

	ready := make(chan struct{})
	var lastWords string
	go func() {
		lastWords = copyLog(boundedLog{log}, output, ready)
		log.Close()
		_ = cmd.Wait()
		close(run.done)
		if isClosed(ready) && !isClosed(run.unwanted) {
			d.onExit()
		}
	}()
	select {
	case <-ready:
		return nil
	case <-run.done:
		return fmt.Errorf("it ended, saying %q", lastWords)
	case <-time.After(workTimeout / 2):
		return fmt.Errorf("it was not ready within %s", workTimeout/2)
	}
}

// dnsmasqAttributes give dnsmasq the CAP_NET_ADMIN that it requires at start, though it has no use for it when it
// broadcasts. It holds it in a user namespace of its own, and so has no power over the VPC's network or the host's.
func dnsmasqAttributes() *syscall.SysProcAttr {
	same := func(id int) []syscall.SysProcIDMap {
		return []syscall.SysProcIDMap{{ContainerID: id, HostID: id, Size: 1}}
	}
	return &syscall.SysProcAttr{
		Cloneflags: unix.CLONE_NEWUSER, UidMappings: same(os.Geteuid()), GidMappings: same(os.Getegid()),
		AmbientCaps: []uintptr{unix.CAP_NET_ADMIN}, Pdeathsig: unix.SIGKILL,
	}
}

// copyLog closes ready at the line that dnsmasq prints once its socket is bound, and returns the last line.
func copyLog(log io.Writer, output io.Reader, ready chan struct{}) (last string) {
	for lines := bufio.NewScanner(output); lines.Scan(); {
		last = lines.Text()
		fmt.Fprintln(log, last)
		if !isClosed(ready) && strings.Contains(last, "started, version") {
			close(ready)
		}
	}
	return last
}

func (d *dnsmasq) stop() {
	if d.run == nil {
		return
	}
	close(d.run.unwanted)
	_ = d.run.process.Kill()
	<-d.run.done
	d.run = nil
}

func isClosed(signal chan struct{}) bool {
	select {
	case <-signal:
		return true
	default:
		return false
	}
}
