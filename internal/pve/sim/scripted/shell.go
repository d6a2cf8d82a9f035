package scripted

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"mvdan.cc/sh/v3/expand"
	"mvdan.cc/sh/v3/interp"
	"mvdan.cc/sh/v3/syntax"
)

// The interpreter takes $$ and $PPID from the host and has no umask, so variables stand in for them.
const (
	pidVariable    = "__pid"
	parentVariable = "__ppid"
	umaskVariable  = "__umask"
)

// environ holds exported variables.
type environ map[string]string

func (e environ) Get(name string) expand.Variable {
	value, ok := e[name]
	// The interpreter asks this for ~user, and unanswered would ask the host.
	if user, isHome := strings.CutPrefix(name, "HOME "); isHome {
		value, ok = "/home/"+user, true
		if user == "root" {
			value = "/root"
		}
	}
	if !ok {
		return expand.Variable{}
	}
	return expand.Variable{Set: true, Exported: !isShellVariable(name), Kind: expand.String, Str: value}
}

func (e environ) Each(yield func(string, expand.Variable) bool) {
	for name := range e {
		if !yield(name, e.Get(name)) {
			return
		}
	}
}

func isShellVariable(name string) bool {
	return slices.Contains([]string{pidVariable, parentVariable, umaskVariable, "UID", "EUID", "GID"}, name)
}

// shell is sh and bash.
func shell(c *call) error {
	var settings []string
	inline, args := false, c.args
	for len(args) > 0 && strings.HasPrefix(args[0], "-") {
		option := args[0]
		if args = args[1:]; option == "--" || option == "-" {
			break
		}
		for _, letter := range option[1:] {
			switch {
			case letter == 'c':
				inline = true
			case letter == 'o' && len(args) > 0:
				settings, args = append(settings, "-o", args[0]), args[1:]
			case letter != 'l':
				settings = append(settings, "-"+string(letter))
			}
		}
	}
	var source []byte
	var err error
	name := c.name
	switch {
	case len(args) == 0:
		source, err = c.read("-")
	case inline:
		if source, args = []byte(args[0]), args[1:]; len(args) > 0 {
			name, args = args[0], args[1:]
		}
	default:
		name, args = args[0], args[1:]
		source, err = c.read(name)
	}
	if err != nil {
		fmt.Fprintf(c.stderr, "%s: cannot open %s\n", c.name, reason(err))
		return exit(2)
	}
	return c.interpret(parse(name, source), slices.Concat(settings, []string{"--"}, args))
}

// parse reads a script as a shell does: what comes before a syntax error still runs.
func parse(name string, source []byte) *syntax.File {
	text, ending := strings.ToValidUTF8(string(source), "?"), ""
	for {
		program, err := syntax.NewParser().Parse(strings.NewReader(text), name)
		if err == nil {
			last, _ := syntax.NewParser().Parse(strings.NewReader(ending), name)
			program.Stmts = append(program.Stmts, last.Stmts...)
			return program
		}
		var at syntax.Pos
		if e, ok := errors.AsType[syntax.ParseError](err); ok {
			at = e.Pos
		} else if e, ok := errors.AsType[syntax.LangError](err); ok {
			at = e.Pos
		}
		text = text[:strings.LastIndexByte(text[:min(int(at.Offset()), max(len(text)-1, 0))], '\n')+1]
		if ending == "" {
			ending = fmt.Sprintf(`echo "$0: %d: Syntax error" >&2; exit 2`, at.Line())
		}
	}
}

func (c *call) interpret(program *syntax.File, params []string) error {
	if !c.nested {
		return c.runProgram(program, params)
	}
	child, err := c.spawn()
	if err != nil {
		return err
	}
	defer context.AfterFunc(c.ctx, child.cancel)()
	child.parent = c.process.pid
	c.process, c.ctx = child, child.ctx
	err = c.runProgram(program, params)
	if signal := c.reap(child); signal != 0 {
		return exit(128 + signal)
	}
	return err
}

func (c *call) runProgram(program *syntax.File, params []string) error {
	syntax.Walk(program, func(node syntax.Node) bool {
		switch node := node.(type) {
		case *syntax.Stmt:
			if node.Background {
				c.process.detached.Store(true)
			}
		case *syntax.ParamExp:
			if node.Param != nil && node.Param.Value == "$" {
				node.Param.Value = pidVariable
			} else if node.Param != nil && node.Param.Value == "PPID" {
				node.Param.Value = parentVariable
			}
		}
		return true
	})
	env := environ{"HOME": "/root", "PATH": defaultPath, "UID": "0", "EUID": "0", "GID": "0"}
	maps.Copy(env, c.env)
	env[pidVariable], env[parentVariable] = strconv.Itoa(c.process.pid), strconv.Itoa(c.process.parent)
	env[umaskVariable] = fmt.Sprintf("%04o", uint32(c.umask))

	stdin, closeStdin, err := c.stdinFile()
	if err != nil {
		return err
	}
	defer closeStdin()
	runner, err := interp.New(
		interp.Env(env), interp.Params(params...), interp.StdIO(stdin, c.stdout, c.stderr),
		func(r *interp.Runner) error { r.Dir = c.dir; return nil }, // interp.Dir would look for it on the host
		interp.CallHandler(c.replaceBuiltin),
		interp.ExecHandlers(func(interp.ExecHandlerFunc) interp.ExecHandlerFunc { return c.execHandler }),
		interp.OpenHandler(c.openHandler), interp.StatHandler(c.statHandler),
		interp.ReadDirHandler2(c.readDirHandler), interp.AccessHandler(c.accessHandler),
	)
	if err != nil {
		return err
	}
	// The interpreter makes and opens host FIFOs in the TMPDIR it first sees. None can exist under this one.
	env["TMPDIR"] = os.DevNull + "/none"
	runner.Reset()
	delete(env, "TMPDIR")
	if dir, ok := c.env["TMPDIR"]; ok {
		env["TMPDIR"] = dir
	}
	err = runner.Run(c.ctx, program)
	if status, ok := errors.AsType[interp.ExitStatus](err); ok {
		return exit(status)
	}
	return err
}

// stdinFile gives the interpreter the pipe that it insists on, in a way that lets it be closed.
func (c *call) stdinFile() (io.Reader, func(), error) {
	input, ok := c.stdin.(*strings.Reader)
	if !ok {
		return c.stdin, func() {}, nil
	}
	if input.Len() == 0 {
		return nil, func() {}, nil
	}
	r, w, err := os.Pipe()
	if err != nil {
		return nil, nil, err
	}
	go func() {
		defer w.Close()
		_, _ = io.Copy(w, input) // the script need not read it all
	}()
	return r, func() { r.Close() }, nil
}

// child is a call in the surroundings that the shell has at this moment.
func (c *call) child(ctx context.Context) *call {
	hc := interp.HandlerCtx(ctx)
	child := &call{
		boot: c.boot, ctx: ctx, process: c.process, nested: true, dir: hc.Dir, env: environ{},
		umask: umaskOf(hc), stdin: hc.Stdin, stdout: hc.Stdout, stderr: hc.Stderr,
	}
	if f, ok := hc.Stdin.(*os.File); hc.Stdin == nil || ok && f == nil {
		child.stdin = strings.NewReader("")
	}
	for name, variable := range hc.Env.Each {
		if variable.Exported && variable.IsSet() {
			child.env[name] = variable.String()
		} else {
			delete(child.env, name)
		}
	}
	return child
}

func umaskOf(hc interp.HandlerContext) fs.FileMode {
	mask, _ := strconv.ParseUint(hc.Env.Get(umaskVariable).String(), 8, 9)
	return fs.FileMode(mask)
}

func (c *call) execHandler(ctx context.Context, argv []string) error {
	if code := c.child(ctx).run(argv); code != 0 {
		return interp.ExitStatus(code)
	}
	return nil
}

// stream is a reader or a writer, as the interpreter wants an open file.
type stream struct {
	io.Reader
	io.Writer
}

func (stream) Close() error { return nil }

func (c *call) openHandler(ctx context.Context, name string, flag int, _ fs.FileMode) (io.ReadWriteCloser, error) {
	child := c.child(ctx)
	var file stream
	var err error
	if flag == os.O_RDONLY {
		var content []byte
		content, err = child.read(child.abs(name))
		file.Reader = bytes.NewReader(content)
	} else {
		file.Writer, err = child.open(name, flag&os.O_TRUNC != 0)
	}
	if err != nil {
		return nil, &fs.PathError{Op: "cannot open", Path: name, Err: errors.Unwrap(err)}
	}
	return file, nil
}

func (c *call) statHandler(_ context.Context, name string, _ bool) (fs.FileInfo, error) {
	return c.disk.stat(c.abs(name))
}

func (c *call) readDirHandler(_ context.Context, name string) ([]fs.DirEntry, error) {
	info, err := c.disk.stat(c.abs(name))
	if err != nil {
		return nil, err
	}
	if !info.IsDir() {
		return nil, syscall.ENOTDIR
	}
	var entries []fs.DirEntry
	for _, child := range c.disk.children(info.path) {
		entries = append(entries, fs.FileInfoToDirEntry(child))
	}
	return entries, nil
}

func (c *call) accessHandler(_ context.Context, name string, mode interp.AccessMode) error {
	info, err := c.disk.stat(c.abs(name))
	if err == nil && mode&interp.AccessExec != 0 && !info.IsDir() && !isProgram(info) {
		return syscall.EACCES
	}
	return err
}

// tooDeep stops a script's endless recursion before it overflows the simulator's stack.
func tooDeep() bool {
	var frame [1]uintptr
	return runtime.Callers(2000, frame[:]) > 0
}
