// Package scripted is a guest that interprets shell scripts over an in-memory file system.
// Nothing that it is given runs on the host, or sees the host's files.
package scripted

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"sync"

	"drover/internal/pve/sim/guest"
)

// Guest is a small Linux with a guest agent, and stand-ins for the tools of a kubeadm node.
type Guest struct {
	cluster cluster

	mu   sync.Mutex
	disk *disk
	boot *boot // nil while powered off
}

var _ guest.Guest = (*Guest)(nil)

// boot is all that a loss of power takes away.
type boot struct {
	guest *Guest
	spec  guest.Spec
	id    string
	disk  *disk
	ctx   context.Context
	halt  context.CancelFunc

	mu        sync.Mutex
	lastPID   int
	processes map[int]*process
	commands  map[int]*command // what the agent remembers having started
}

// command is a process that the agent started.
type command struct {
	stdout, stderr output
	done           chan struct{}
	code, signal   int
}

// New returns a guest that is powered off.
func New() *Guest {
	workload := Pod{Namespace: "default", Name: "workload", Owner: "ReplicaSet"}
	return &Guest{disk: newDisk(), cluster: cluster{node: NodeState{Pods: []Pod{workload}}}}
}

// Start powers the guest on. It boots at once.
func (g *Guest) Start(spec guest.Spec) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.start(spec)
}

func (g *Guest) start(spec guest.Spec) error {
	if g.disk == nil {
		return errors.New("the guest has been destroyed")
	}
	if g.boot != nil {
		return nil
	}
	var id [16]byte
	rand.Read(id[:])
	b := &boot{
		guest: g, spec: spec, disk: g.disk, lastPID: 100,
		id:        fmt.Sprintf("%x-%x-%x-%x-%x", id[:4], id[4:6], id[6:8], id[8:10], id[10:]),
		processes: map[int]*process{}, commands: map[int]*command{},
	}
	b.ctx, b.halt = context.WithCancel(context.Background())
	b.disk.install("/proc/sys/kernel/random/boot_id", b.id+"\n", 0o444)
	b.disk.install("/proc/meminfo", fmt.Sprintf("MemTotal: %d kB\n", spec.MemoryMiB*1024), 0o444)
	b.disk.install("/etc/hostname", spec.Hostname+"\n", 0o644)
	g.boot = b
	return nil
}

// Stop ends all processes and empties /run.
func (g *Guest) Stop() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.stop()
}

func (g *Guest) stop() {
	if g.boot != nil {
		// Processes take a moment to end. They are left with the old disk, so what they write is lost.
		g.disk = g.disk.afterPowerLoss()
		g.boot.halt()
		g.boot = nil
	}
}

// Destroy stops the guest for good.
func (g *Guest) Destroy() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.stop()
	g.disk = nil
}

// Reboot resets a running guest.
func (g *Guest) Reboot() {
	g.mu.Lock()
	defer g.mu.Unlock()
	if b := g.boot; b != nil {
		g.stop()
		_ = g.start(b.spec) // it has a disk, since it was running
	}
}

// RestartAgent makes the agent forget the commands that it started. They go on running.
func (g *Guest) RestartAgent() {
	if b, err := g.running(); err == nil {
		b.mu.Lock()
		defer b.mu.Unlock()
		clear(b.commands)
	}
}

func (g *Guest) running() (*boot, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.boot == nil {
		return nil, guest.ErrNoAgent
	}
	return g.boot, nil
}

// Ping succeeds while the guest is on.
func (g *Guest) Ping(context.Context) error {
	_, err := g.running()
	return err
}

// HostName is what /etc/hostname holds.
func (g *Guest) HostName(context.Context) (string, error) {
	b, err := g.running()
	if err != nil {
		return "", err
	}
	return b.hostname(), nil
}

func (b *boot) hostname() string {
	name, err := b.disk.read("/etc/hostname")
	if err != nil {
		return b.spec.Hostname
	}
	return strings.TrimSpace(string(name))
}

// Exec starts a program.
func (g *Guest) Exec(_ context.Context, argv []string, stdin []byte) (int, error) {
	b, err := g.running()
	if err != nil {
		return 0, err
	}
	if len(argv) == 0 {
		return 0, guest.Refusal("Parameter 'path' is missing")
	}
	cmd := &command{done: make(chan struct{})}
	c := &call{
		boot: b, dir: "/", env: environ{}, umask: 0o022,
		stdin: strings.NewReader(string(stdin)), stdout: &cmd.stdout, stderr: &cmd.stderr,
	}
	if _, err = c.lookPath(argv[0]); err == nil {
		c.process, err = b.spawn()
	}
	if err != nil {
		return 0, guest.Refusal(fmt.Sprintf("Guest agent command failed, error was 'Failed to execute child process \"%s\" (%s)'", argv[0], reason(err)))
	}
	c.ctx = c.process.ctx
	b.mu.Lock()
	b.commands[c.process.pid] = cmd
	b.mu.Unlock()
	go func() {
		defer close(cmd.done)
		code := c.run(argv)
		if cmd.signal = b.reap(c.process); cmd.signal == 0 {
			cmd.code = code
		}
	}()
	return c.process.pid, nil
}

// ExecStatus reports a command's end once, and not while a child of it still runs with its output open.
func (g *Guest) ExecStatus(_ context.Context, pid int) (guest.Status, error) {
	b, err := g.running()
	if err != nil {
		return guest.Status{}, err
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	cmd, known := b.commands[pid]
	if !known {
		return guest.Status{}, guest.Refusal("PID ld does not exist") // the real agent's own slip
	}
	select {
	case <-cmd.done:
	default:
		return guest.Status{}, nil
	}
	if cmd.stdout.holders.Load()+cmd.stderr.holders.Load() > 0 {
		return guest.Status{}, nil
	}
	delete(b.commands, pid)
	return guest.Status{
		Exited: true, ExitCode: cmd.code, Signal: cmd.signal, Stdout: cmd.stdout.bytes(), Stderr: cmd.stderr.bytes(),
	}, nil
}

// WriteFile replaces a file's content. As with the real agent, a new file has the mode 0666.
func (g *Guest) WriteFile(_ context.Context, path string, content []byte) error {
	b, err := g.running()
	if err != nil {
		return err
	}
	return refusal(path, b.disk.write(resolve("/", path), content, 0o666))
}

// ReadFile returns a file's content.
func (g *Guest) ReadFile(_ context.Context, path string) ([]byte, error) {
	b, err := g.running()
	if err != nil {
		return nil, err
	}
	content, err := b.disk.read(resolve("/", path))
	return append([]byte{}, content...), refusal(path, err)
}

func refusal(path string, err error) error {
	if err == nil {
		return nil
	}
	return guest.Refusal(fmt.Sprintf("failed to open file '%s': %s", path, reason(err)))
}
