package scripted

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"drover/internal/wait"
)

func parseSeconds(text string) (time.Duration, error) {
	if text == "infinity" {
		return math.MaxInt64, nil
	}
	if d, err := time.ParseDuration(text + "s"); err == nil && !strings.HasSuffix(text, "m") {
		return d, nil
	}
	return time.ParseDuration(text)
}

func sleep(c *call) error {
	return c.each(c.args, func(text string) error {
		d, err := parseSeconds(text)
		if err == nil {
			_ = wait.Sleep(c.ctx, d) // whoever cut it short reports that
		}
		return err
	})
}

func timeout(c *call) error {
	if len(c.args) == 0 {
		return errOperand
	}
	limit, err := parseSeconds(c.args[0])
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(c.ctx, limit)
	defer cancel()
	c.ctx, c.nested = ctx, true
	if err = c.delegate(c.args[1:]); ctx.Err() != nil {
		return exit(124)
	}
	return err
}

// wrapper is a program, such as nohup, whose effect on the command that it runs cannot be seen here.
func wrapper(c *call) error { return c.delegate(c.args) }

func hostname(c *call) error {
	if len(c.args) == 1 && !strings.HasPrefix(c.args[0], "-") {
		return c.disk.write("/etc/hostname", []byte(c.args[0]+"\n"), 0o644)
	}
	if _, _, err := c.options("sf"); err != nil {
		return err
	}
	return c.println(c.hostname())
}

func uname(c *call) error {
	opts, _, err := c.options("asnrm")
	if err != nil {
		return err
	}
	var fields []string
	for i, value := range []string{"Linux", c.hostname(), "6.1.0-scripted", "x86_64"} {
		if opts.has("a"+"snrm"[i:i+1]) || len(opts) == 0 && i == 0 {
			fields = append(fields, value)
		}
	}
	return c.println(strings.Join(fields, " "))
}

func id(c *call) error {
	switch opts, _, err := c.options("ugn"); {
	case err != nil:
		return err
	case opts.has("n"):
		return c.println("root")
	case opts.has("ug"):
		return c.println(0)
	}
	return c.println("uid=0(root) gid=0(root) groups=0(root)")
}

func whoami(c *call) error { return c.println("root") }

func nproc(c *call) error { return c.println(max(c.spec.VCPU, 1)) }

func env(c *call) error {
	args := c.args
	if c.env = maps.Clone(c.env); len(args) > 0 && args[0] == "-i" {
		c.env, args = environ{}, args[1:]
	}
	for ; len(args) > 0 && strings.Contains(args[0], "="); args = args[1:] {
		name, value, _ := strings.Cut(args[0], "=")
		c.env[name] = value
	}
	if len(args) > 0 {
		return c.delegate(args)
	}
	for _, name := range slices.Sorted(maps.Keys(c.env)) {
		fmt.Fprintf(c.stdout, "%s=%s\n", name, c.env[name])
	}
	return nil
}

func date(c *call) error {
	_, operands, err := c.options("u")
	if err != nil {
		return err
	}
	now := time.Now().UTC()
	if len(operands) == 0 {
		return c.println(now.Format(time.UnixDate))
	}
	fields := []string{"%s", fmt.Sprint(now.Unix()), "%N", fmt.Sprintf("%09d", now.Nanosecond()), "%%", "%"}
	for verb, layout := range map[string]string{
		"%Y": "2006", "%m": "01", "%d": "02", "%H": "15", "%M": "04", "%S": "05", "%F": time.DateOnly, "%T": time.TimeOnly,
	} {
		fields = append(fields, verb, now.Format(layout))
	}
	return c.println(strings.NewReplacer(fields...).Replace(strings.TrimPrefix(operands[0], "+")))
}

var signals = map[string]int{"HUP": 1, "INT": 2, "QUIT": 3, "ABRT": 6, "KILL": 9, "SEGV": 11, "TERM": 15}

func kill(c *call) error {
	name, pids := "TERM", c.args
	if len(pids) > 1 && pids[0] == "-s" {
		name, pids = pids[1], pids[2:]
	} else if len(pids) > 0 && strings.HasPrefix(pids[0], "-") {
		name, pids = pids[0][1:], pids[1:]
	}
	signal, ok := signals[strings.TrimPrefix(name, "SIG")]
	if number, err := strconv.ParseUint(name, 10, 6); err == nil {
		signal = int(number)
	} else if !ok {
		return fmt.Errorf("unknown signal %q", name)
	}
	return c.each(pids, func(text string) error {
		pid, _ := strconv.Atoi(text)
		return about(text, c.kill(pid, signal))
	})
}

func reboot(c *call) error {
	if c.ctx.Err() == nil {
		c.guest.Reboot()
	}
	return nil
}

// systemctl remembers which units were stopped in this boot. Every other unit is taken to exist and run.
func systemctl(c *call) error {
	words := slices.DeleteFunc(slices.Clone(c.args), func(arg string) bool { return strings.HasPrefix(arg, "-") })
	if len(words) == 0 {
		return errOperand
	}
	verb := words[0]
	if verb == "reboot" {
		return reboot(c)
	}
	if slices.Contains(c.args, "--now") {
		verb = map[string]string{"enable": "start", "disable": "stop"}[verb]
	}
	var failed error
	for _, unit := range words[1:] {
		mark := "/run/stopped-units/" + strings.TrimSuffix(strings.ReplaceAll(unit, "/", "-"), ".service")
		switch verb {
		case "stop":
			c.disk.install(mark, "", 0o644)
		case "start", "restart":
			c.disk.removeAll(mark)
		case "is-active", "status":
			state := "active"
			if _, err := c.disk.stat(mark); err == nil {
				state, failed = "inactive", exit(3)
			}
			if !slices.Contains(c.args, "--quiet") && !slices.Contains(c.args, "-q") {
				fmt.Fprintln(c.stdout, state)
			}
		}
	}
	return failed
}

// kubeadm starts and stops the kubelet. A reset leaves the kubeconfig, so that any later blob makes a node.
func kubeadm(c *call) error {
	switch strings.Join(c.args[:min(len(c.args), 1)], "") {
	case "join":
		c.args = []string{"start", "kubelet"}
	case "reset":
		c.args = []string{"stop", "kubelet"}
		c.guest.cluster.update(func(n *NodeState) { n.Resets++ })
	default:
		return errors.New("only join and reset are simulated")
	}
	return systemctl(c)
}
