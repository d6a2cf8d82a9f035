package scripted

import (
	"crypto/rand"
	"fmt"
	"io/fs"
	"path"
	"regexp"
	"strconv"
	"strings"
	"syscall"

	"mvdan.cc/sh/v3/interp"
)

func (c *call) stat(name string) (fileInfo, error) {
	info, err := c.disk.stat(c.abs(name))
	return info, about(name, err)
}

// eachTransfer gives each source of cp or mv its resolved destination.
func (c *call) eachTransfer(operands []string, do func(from, to string) error) error {
	if len(operands) < 2 {
		return errOperand
	}
	last := len(operands) - 1
	return c.each(operands[:last], func(from string) error {
		to := c.abs(operands[last])
		if c.disk.isDir(to) {
			to = path.Join(to, path.Base(from))
		} else if last > 1 {
			return about(to, syscall.ENOTDIR)
		}
		return do(from, to)
	})
}

func cp(c *call) error {
	opts, operands, err := c.options("afprR")
	if err != nil {
		return err
	}
	return c.eachTransfer(operands, func(from, to string) error {
		top, err := c.stat(from)
		if err != nil {
			return err
		}
		if top.IsDir() && !opts.has("arR") {
			return about(from, syscall.EISDIR)
		}
		for _, info := range c.disk.tree(top.path) {
			target, mode := path.Join(to, info.path[len(top.path):]), info.mode.Perm()
			if !opts.has("ap") {
				mode &^= c.umask
			}
			if info.IsDir() {
				err = c.disk.mkdirAll(target, mode)
			} else {
				err = c.disk.write(target, info.data, mode)
			}
			if err != nil {
				return about(target, err)
			}
		}
		return nil
	})
}

func mv(c *call) error {
	_, operands, err := c.options("f")
	if err != nil {
		return err
	}
	return c.eachTransfer(operands, func(from, to string) error { return about(from, c.disk.rename(c.abs(from), to)) })
}

func rm(c *call) error {
	opts, names, err := c.options("frR")
	if err != nil || len(names) == 0 && opts.has("f") {
		return err
	}
	return c.each(names, func(name string) error {
		switch info, err := c.stat(name); {
		case err != nil && !opts.has("f"):
			return err
		case info.IsDir() && (!opts.has("rR") || info.path == "/"):
			return about(name, syscall.EISDIR)
		case err == nil:
			c.disk.removeAll(info.path)
		}
		return nil
	})
}

func rmdir(c *call) error {
	return c.each(c.args, func(name string) error {
		switch info, err := c.stat(name); {
		case err != nil:
			return err
		case !info.IsDir():
			return about(name, syscall.ENOTDIR)
		case len(c.disk.children(info.path)) > 0:
			return about(name, syscall.ENOTEMPTY)
		}
		c.disk.removeAll(c.abs(name))
		return nil
	})
}

func mkdir(c *call) error {
	opts, names, err := c.options("pm:")
	if err != nil {
		return err
	}
	mode := 0o777 &^ c.umask
	if opts.has("m") {
		if mode, err = changeMode(0o777, opts['m']); err != nil {
			return err
		}
	}
	return c.each(names, func(name string) error {
		if opts.has("p") && name != "" {
			return about(name, c.disk.mkdirAll(c.abs(name), mode))
		}
		return about(name, c.disk.create(c.abs(name), fs.ModeDir|mode))
	})
}

func mktemp(c *call) error {
	opts, templates, err := c.options("d")
	if err != nil {
		return err
	}
	template := append(templates, "/tmp/tmp.XXXXXXXXXX")[0]
	name := strings.TrimRight(template, "X")
	name += rand.Text()[:min(len(template)-len(name), 26)]
	mode := fs.FileMode(0o600)
	if opts.has("d") {
		mode = fs.ModeDir | 0o700
	}
	if err := c.disk.create(c.abs(name), mode); err != nil {
		return about(template, err)
	}
	return c.println(name)
}

func touch(c *call) error {
	_, names, err := c.options("")
	if err != nil {
		return err
	}
	return c.each(names, func(name string) error {
		if c.disk.isDir(c.abs(name)) {
			return nil
		}
		_, err := c.open(name, false)
		return err
	})
}

func chmod(c *call) error {
	if len(c.args) == 0 {
		return errOperand
	}
	return c.each(c.args[1:], func(name string) error {
		info, err := c.stat(name)
		if err != nil {
			return err
		}
		mode, err := changeMode(info.mode.Perm(), c.args[0])
		if err == nil {
			c.disk.chmod(info.path, mode)
		}
		return err
	})
}

var modeClause = regexp.MustCompile(`^([ugoa]*)([-+=])([rwx]*)$`)

// changeMode applies an octal or symbolic mode.
func changeMode(mode fs.FileMode, change string) (fs.FileMode, error) {
	if octal, err := strconv.ParseUint(change, 8, 12); err == nil {
		return fs.FileMode(octal).Perm(), nil
	}
	bits := func(letters string) (sum fs.FileMode) {
		for _, letter := range letters {
			sum |= map[rune]fs.FileMode{'u': 0o700, 'g': 0o070, 'o': 0o007, 'a': 0o777, 'r': 0o444, 'w': 0o222, 'x': 0o111}[letter]
		}
		return sum
	}
	for clause := range strings.SplitSeq(change, ",") {
		match := modeClause.FindStringSubmatch(clause)
		if match == nil {
			return 0, fmt.Errorf("invalid mode: %q", change)
		}
		who := bits(match[1])
		if who == 0 {
			who = fs.ModePerm
		}
		switch what := who & bits(match[3]); match[2] {
		case "+":
			mode |= what
		case "-":
			mode &^= what
		default:
			mode = mode&^who | what
		}
	}
	return mode, nil
}

func modeString(info fileInfo) string { return (info.mode & (fs.ModeDir | fs.ModePerm)).String() }

func ls(c *call) error {
	opts, names, err := c.options("1aAdlnh")
	if err != nil {
		return err
	}
	if len(names) == 0 {
		names = []string{"."}
	}
	show := func(info fileInfo, name string) {
		if opts.has("ln") {
			fmt.Fprintf(c.stdout, "%s 1 root root %d %s ", modeString(info), info.Size(), info.modified.UTC().Format("Jan _2 15:04"))
		}
		fmt.Fprintln(c.stdout, name)
	}
	err = c.each(names, func(name string) error {
		info, err := c.stat(name)
		if err != nil {
			return err
		}
		if !info.IsDir() || opts.has("d") {
			show(info, name)
			return nil
		}
		if len(names) > 1 {
			fmt.Fprintf(c.stdout, "%s:\n", name)
		}
		for _, child := range c.disk.children(info.path) {
			if opts.has("aA") || !strings.HasPrefix(child.Name(), ".") {
				show(child, child.Name())
			}
		}
		return nil
	})
	if err != nil {
		return exit(2)
	}
	return nil
}

func stat(c *call) error {
	opts, names, err := c.options("Lc:")
	if err != nil {
		return err
	}
	if !opts.has("c") {
		opts['c'] = "  File: %n\n  Size: %s\t%F\nAccess: (0%a/%A)  Uid: (%u/%U)  Gid: (%g/%G)"
	}
	return c.each(names, func(name string) error {
		info, err := c.stat(name)
		if err != nil {
			return err
		}
		kind := "regular file"
		if info.IsDir() {
			kind = "directory"
		}
		return c.println(strings.NewReplacer(
			"%n", name, "%s", fmt.Sprint(info.Size()), "%a", fmt.Sprintf("%o", uint32(info.mode.Perm())), "%A", modeString(info),
			"%F", kind, "%u", "0", "%g", "0", "%U", "root", "%G", "root", "%Y", fmt.Sprint(info.modified.Unix()), "%%", "%",
		).Replace(opts['c']))
	})
}

func find(c *call) error {
	tops, args := []string{}, c.args
	for len(args) > 0 && !strings.HasPrefix(args[0], "-") {
		tops, args = append(tops, args[0]), args[1:]
	}
	if len(tops) == 0 {
		tops = []string{"."}
	}
	pattern, kind, maxDepth := "*", "", maxFiles
	for ; len(args) > 0; args = args[1:] {
		switch test := args[0]; {
		case test == "-print" || test == "-xdev":
			continue
		case test == "-name" && len(args) > 1:
			pattern = args[1]
		case test == "-type" && len(args) > 1:
			kind = args[1]
		case test == "-maxdepth" && len(args) > 1:
			maxDepth, _ = strconv.Atoi(args[1])
		default:
			return fmt.Errorf("%s is not simulated", test)
		}
		args = args[1:]
	}
	return c.each(tops, func(name string) error {
		top, err := c.stat(name)
		if err != nil {
			return err
		}
		for _, info := range c.disk.tree(top.path) {
			below := strings.TrimPrefix(info.path, strings.TrimSuffix(top.path, "/"))
			named, _ := path.Match(pattern, info.Name())
			if named && strings.Count(below, "/") <= maxDepth && (kind == "" || kind == "d" && info.IsDir() || kind == "f" && info.mode.IsRegular()) {
				fmt.Fprintln(c.stdout, strings.TrimSuffix(name, "/")+below)
			}
		}
		return nil
	})
}

func basename(c *call) error {
	if len(c.args) == 0 {
		return errOperand
	}
	return c.println(strings.TrimSuffix(path.Base(c.args[0]), strings.Join(c.args[1:], "")))
}

func dirname(c *call) error {
	return c.each(c.args, func(name string) error { return c.println(path.Dir(path.Clean(name))) })
}

func pwd(c *call) error { return c.println(c.dir) }

func which(c *call) error {
	var failed error
	for _, name := range c.args {
		if info, err := c.lookPath(name); err == nil {
			name = info.path
		} else if !interp.IsBuiltin(name) {
			failed = exit(1)
			continue
		}
		fmt.Fprintln(c.stdout, name)
	}
	return failed
}
