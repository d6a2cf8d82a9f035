package scripted

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
)

const (
	maxProcesses = 128
	defaultPath  = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
)

// process is a shell, or a program that the agent started. Utilities run within their shell's process.
type process struct {
	pid, parent int
	ctx         context.Context
	cancel      context.CancelFunc
	signal      atomic.Int32
	// detached says that it may have left background jobs, which need its context.
	detached atomic.Bool
}

func (b *boot) spawn() (*process, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.processes) >= maxProcesses {
		return nil, syscall.EAGAIN
	}
	b.lastPID++
	p := &process{pid: b.lastPID, parent: 1}
	p.ctx, p.cancel = context.WithCancel(b.ctx)
	b.processes[p.pid] = p
	return p, nil
}

// reap forgets a process that has ended, and returns the signal that killed it, if any.
func (b *boot) reap(p *process) int {
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.processes, p.pid)
	if !p.detached.Load() {
		p.cancel()
	}
	return int(p.signal.Load())
}

// kill ends a process, unless the signal is 0.
func (b *boot) kill(pid, signal int) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	p, ok := b.processes[pid]
	if !ok {
		return syscall.ESRCH
	}
	if signal != 0 {
		p.signal.CompareAndSwap(0, int32(signal))
		p.cancel()
	}
	return nil
}

// output collects what a command writes to the agent, and drops what is past the limit.
type output struct {
	mu      sync.Mutex
	data    []byte
	holders atomic.Int32
}

func (o *output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.data = append(o.data, p[:min(len(p), maxFileBytes-len(o.data))]...)
	return len(p), nil
}

func (o *output) bytes() []byte {
	o.mu.Lock()
	defer o.mu.Unlock()
	return slices.Clip(o.data)
}

// call is one run of a program.
type call struct {
	*boot
	ctx     context.Context
	process *process
	// nested says that the process is that of a calling shell.
	nested bool
	name   string
	args   []string
	dir    string
	env    environ
	umask  fs.FileMode

	stdin          io.Reader
	stdout, stderr io.Writer
}

// exit is a failure that needs no message.
type exit int

func (e exit) Error() string { return fmt.Sprintf("exit status %d", int(e)) }

// run runs a program in c's surroundings, and returns its exit code.
func (c call) run(argv []string) int {
	for _, w := range []io.Writer{c.stdout, c.stderr} {
		if o, ok := w.(*output); ok {
			o.holders.Add(1)
			defer o.holders.Add(-1)
		}
	}
	c.name, c.args = path.Base(argv[0]), argv[1:]
	program, err := c.lookPath(argv[0])
	switch {
	case errors.Is(err, syscall.ENOENT):
		fmt.Fprintf(c.stderr, "sh: %s: not found\n", argv[0])
		return 127
	case err != nil:
		fmt.Fprintf(c.stderr, "sh: %s: %s\n", argv[0], reason(err))
		return 126
	case program.utility != "":
		err = utilities[program.utility](&c)
	default:
		err = c.runScript(program)
	}
	if code, ok := errors.AsType[exit](err); ok {
		return int(code)
	}
	if err != nil {
		fmt.Fprintf(c.stderr, "%s: %s\n", c.name, reason(err))
		return 1
	}
	return 0
}

// delegate runs a program for a utility, such as env, that ends as that program does.
func (c *call) delegate(argv []string) error {
	if len(argv) == 0 {
		return errOperand
	}
	return exit(c.run(argv))
}

func (c *call) runScript(program fileInfo) error {
	line, _, _ := bytes.Cut(program.data, []byte("\n"))
	argv := []string{"/bin/sh"}
	if interpreter, ok := strings.CutPrefix(string(line), "#!"); ok && strings.TrimSpace(interpreter) != "" {
		argv = strings.Fields(interpreter)
	}
	if tooDeep() {
		return syscall.ELOOP
	}
	return c.delegate(slices.Concat(argv, []string{program.path}, c.args))
}

func (c *call) lookPath(name string) (fileInfo, error) {
	if strings.Contains(name, "/") {
		info, err := c.disk.stat(c.abs(name))
		if err == nil && !isProgram(info) {
			err = syscall.EACCES
		}
		return info, err
	}
	dirs, ok := c.env["PATH"]
	if !ok {
		dirs = defaultPath
	}
	for dir := range strings.SplitSeq(dirs, ":") {
		if info, err := c.disk.stat(c.abs(path.Join(dir, name))); err == nil && isProgram(info) {
			return info, nil
		}
	}
	return fileInfo{}, syscall.ENOENT
}

func isProgram(info fileInfo) bool { return info.mode.IsRegular() && info.mode&0o111 != 0 }

func (c *call) abs(name string) string {
	if name == "" {
		return "" // names no file
	}
	return resolve(c.dir, name)
}

// reason words an error as libc does.
func reason(err error) string {
	text := err.Error()
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		words := errno.Error()
		text = strings.Replace(text, words, strings.ToUpper(words[:1])+words[1:], 1)
	}
	return text
}
