package scripted

import (
	"crypto/md5"
	"crypto/rand"
	"crypto/sha1"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"strings"
)

// utilities are the programs in /usr/bin. Each knows its common options, and refuses the others.
var utilities map[string]func(*call) error

// The table is filled late because the shell refers back to it.
func init() {
	utilities = map[string]func(*call) error{
		"sh": shell, "bash": shell, "dash": shell,
		"echo": builtin, "printf": builtin, "test": builtin, "[": builtin, "true": builtin, "false": builtin,

		"cp": cp, "mv": mv, "rm": rm, "rmdir": rmdir, "mkdir": mkdir, "mktemp": mktemp, "touch": touch, "chmod": chmod,
		"ls": ls, "stat": stat, "find": find, "basename": basename, "dirname": dirname, "pwd": pwd, "which": which,

		"cat": cat, "head": head, "tail": tail, "wc": wc, "grep": grep, "tr": tr, "tee": tee, "cut": cut, "sort": sortLines,
		"seq": seq, "cmp": compare, "base64": base64Utility,
		"sha256sum": checksum(sha256.New), "sha1sum": checksum(sha1.New), "md5sum": checksum(md5.New),

		"sleep": sleep, "timeout": timeout, "hostname": hostname, "uname": uname, "id": id, "whoami": whoami, "nproc": nproc,
		"env": env, "date": date, "kill": kill, "reboot": reboot, "nohup": wrapper, "setsid": wrapper, "sudo": wrapper,
		"sync": func(*call) error { return nil },

		"systemctl": systemctl, "kubeadm": kubeadm, "kubectl": kubectl,
	}
}

var errOperand = errors.New("missing operand")

// options maps a letter to its value, if it takes one.
type options map[rune]string

func (o options) has(letters string) bool {
	return strings.ContainsFunc(letters, func(letter rune) bool { _, ok := o[letter]; return ok })
}

var longOptions = map[string]string{
	"--decode": "-d", "--force": "-f", "--recursive": "-r", "--parents": "-p", "--quiet": "-q", "--utc": "-u", "--format": "-c",
}

// options splits the arguments as getopt does. In spec, a colon follows each letter that takes a value.
func (c *call) options(spec string) (options, []string, error) {
	found := options{}
	var operands []string
	for args := c.args; len(args) > 0; {
		arg := args[0]
		args = args[1:]
		if long, value, _ := strings.Cut(arg, "="); longOptions[long] != "" {
			arg = longOptions[long] + value
		}
		if arg == "--" {
			return found, append(operands, args...), nil
		}
		if len(arg) < 2 || arg[0] != '-' {
			operands = append(operands, arg)
			continue
		}
		if strings.Contains(spec, "n:") && strings.Trim(arg[1:], "0123456789") == "" {
			arg = "-n" + arg[1:]
		}
		for i, letter := range arg[1:] {
			if letter == ':' || !strings.ContainsRune(spec, letter) {
				return nil, nil, fmt.Errorf("option %s is not simulated", arg)
			}
			found[letter] = ""
			if strings.Contains(spec, string(letter)+":") {
				if found[letter] = arg[i+2:]; found[letter] == "" && len(args) > 0 {
					found[letter], args = args[0], args[1:]
				}
				break
			}
		}
	}
	return found, operands, nil
}

// read returns a file's content, or for "-" the input. The endless devices give as much as a file can hold.
func (c *call) read(name string) ([]byte, error) {
	return c.readUpTo(name, maxFileBytes)
}

func (c *call) readUpTo(name string, limit int) ([]byte, error) {
	switch name {
	case "-", "/dev/stdin":
		return io.ReadAll(io.LimitReader(c.stdin, int64(limit)))
	case "/dev/zero":
		return make([]byte, limit), nil
	case "/dev/urandom", "/dev/random":
		return io.ReadAll(io.LimitReader(rand.Reader, int64(limit)))
	}
	content, err := c.disk.read(c.abs(name))
	return content, about(name, err)
}

func (c *call) open(name string, truncate bool) (io.Writer, error) {
	switch name {
	case "/dev/stdout":
		return c.stdout, nil
	case "/dev/stderr":
		return c.stderr, nil
	}
	w, err := c.disk.open(c.abs(name), truncate, 0o666&^c.umask)
	return w, about(name, err)
}

// each goes on after an operand fails, and fails at the end.
func (c *call) each(operands []string, do func(string) error) error {
	if len(operands) == 0 {
		return errOperand
	}
	var failed error
	for _, operand := range operands {
		if err := do(operand); err != nil {
			fmt.Fprintf(c.stderr, "%s: %s\n", c.name, reason(err))
			failed = exit(1)
		}
	}
	return failed
}

// eachInput visits the named files, or else the input.
func (c *call) eachInput(names []string, do func(name string, content []byte) error) error {
	if len(names) == 0 {
		names = []string{"-"}
	}
	return c.each(names, func(name string) error {
		content, err := c.read(name)
		if err != nil {
			return err
		}
		return do(name, content)
	})
}

func (c *call) write(content []byte) error {
	_, err := c.stdout.Write(content)
	return err
}

func (c *call) println(values ...any) error {
	_, err := fmt.Fprintln(c.stdout, values...)
	return err
}

func about(name string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", name, err)
}

// builtin is a program that the shell also has built in.
func builtin(c *call) error {
	c.args = append([]string{"-c", `"$0" "$@"`, c.name}, c.args...)
	return shell(c)
}
