package sim

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"time"

	"drover/internal/pve/sim/guest"
)

const (
	maxAgentOutput = 16 << 20
	pingInterval   = 10 * time.Millisecond
)

// Agent says how a VM's guest agent misbehaves. The zero value is a healthy, recent agent.
type Agent struct {
	Silent         bool // nothing answers, so each call blocks for Timeouts.AgentPing
	ExecDisabled   bool // as on RHEL-family images: ping works, exec and file calls are refused
	Slow           bool // commands run, but their answers time out
	Old            bool // truncation flags only on truncation, and the older words for an unknown pid
	IgnoreShutdown bool // the guest powers off for neither the agent nor ACPI
}

func (c *Cluster) agentOf(v *vm) Agent { return *cmp.Or(v.agent, &c.defaultAgent) }

// agentPrivileges returns the privileges of which a caller needs one. The first covers every call.
func agentPrivileges(version int, narrower ...string) []string {
	if version == 8 {
		return []string{"VM.Monitor"}
	}
	return append(narrower, "VM.GuestAgent.Unrestricted")
}

func agentRoutes(version int) []*route {
	needs := func(narrower ...string) guard { return onVM(agentPrivileges(version, narrower...)...) }
	read := schema{"file": text.must()}
	if version >= 9 {
		read = read.and(schema{"offset": integer.atLeast(0), "count": integer.atLeast(1).atMost(maxAgentOutput), "decode": boolean})
	}
	return []*route{
		newRoute("POST VM/agent/ping", needs("VM.GuestAgent.Audit"), (*call).agentPing, nil),
		newRoute("GET VM/agent/get-host-name", needs("VM.GuestAgent.Audit"), (*call).agentHostName, nil),
		newRoute("POST VM/agent/exec", needs(), (*call).agentExec, schema{"command": array.must(), "input-data": text.maxLength(65536)}),
		newRoute("GET VM/agent/exec-status", needs(), (*call).agentExecStatus, schema{"pid": integer.must()}),
		newRoute("POST VM/agent/file-write", needs("VM.GuestAgent.FileWrite"), (*call).agentWrite,
			schema{"file": text.must(), "content": text.maxLength(61440).must(), "encode": boolean}),
		newRoute("GET VM/agent/file-read", needs("VM.GuestAgent.FileRead"), (*call).agentRead, read),
	}
}

// connect takes the VM's agent socket, which serves one caller at a time, and pings.
func (r *call) connect() (v *vm, release func(), err error) {
	switch v, err = r.loadVM(); {
	case err != nil:
		return nil, nil, err
	case !v.config.agentEnabled():
		return nil, nil, fail("No QEMU guest agent configured")
	case !v.running:
		return nil, nil, fail("VM %d is not running", v.id)
	}
	silence := fail("QEMU guest agent is not running")
	ctx, cancel := context.WithTimeoutCause(r.ctx, r.lat.AgentPing, silence)
	defer cancel()
	release, err = r.acquire(r.ctx, lockSpec{name: fmt.Sprint("qga-", v.id), timeout: r.lat.AgentPing, onTimeout: silence})
	if err != nil {
		return nil, nil, err
	}
	for !r.answers(ctx, v) {
		if err := r.sleep(ctx, pingInterval); err != nil {
			release()
			return nil, nil, err
		}
	}
	return v, release, nil
}

func (c *Cluster) answers(ctx context.Context, v *vm) bool {
	g := v.guest
	if g == nil || !v.running || v.paused || c.agentOf(v).Silent || time.Since(v.started) < c.lat.Boot {
		return false
	}
	var err error
	c.unlocked(func() { err = g.Ping(ctx) })
	return (err == nil || errors.As(err, new(guest.Refusal))) && v.guest != nil
}

// ask sends a command to the agent. Like a handler, it runs with mu held; it reaches the guest through inGuest.
func (r *call) ask(name string, command func(v *vm, inGuest func(guestCall) error) error) error {
	v, release, err := r.connect()
	if err != nil {
		return err
	}
	defer release()
	agent, g := r.agentOf(v), v.guest
	if agent.ExecDisabled && name != "guest-ping" && name != "guest-get-host-name" {
		return agentError{guest.Refusal("Command " + name + " has been disabled: the command is not allowed")}
	}
	ctx, cancel := context.WithTimeout(r.ctx, r.lat.AgentCommand)
	defer cancel()
	err = command(v, func(f guestCall) (err error) {
		r.unlocked(func() { err = f(ctx, g) })
		return err
	})
	if refusal, ok := errors.AsType[guest.Refusal](err); ok {
		return agentError{refusal}
	}
	if agent.Slow {
		err = r.await(ctx, nil)
	}
	if err == nil {
		return nil
	}
	protocol := "qga"
	if r.cfg.Version == 8 {
		protocol = "qmp"
	}
	return fail("VM %d %s command '%s' failed - got timeout", v.id, protocol, name)
}

type guestCall func(context.Context, guest.Guest) error

// askGuest is ask for a command that needs only the guest.
func (r *call) askGuest(name string, f guestCall) error {
	return r.ask(name, func(_ *vm, inGuest func(guestCall) error) error { return inGuest(f) })
}

type agentError struct{ refusal guest.Refusal }

func (e agentError) Error() string { return "Agent error: " + string(e.refusal) }

// asResult wraps the reply of the simple commands, which report a refusal with status 200.
func asResult(result object, err error) (any, error) {
	if refused, ok := errors.AsType[agentError](err); ok {
		result, err = object{"error": object{"class": "GenericError", "desc": string(refused.refusal)}}, nil
	}
	return object{"result": result}, err
}

func (r *call) agentPing() (any, error) {
	return asResult(object{}, r.askGuest("guest-ping", func(ctx context.Context, g guest.Guest) error { return g.Ping(ctx) }))
}

func (r *call) agentHostName() (any, error) {
	var name string
	err := r.askGuest("guest-get-host-name", func(ctx context.Context, g guest.Guest) (err error) {
		name, err = g.HostName(ctx)
		return err
	})
	return asResult(object{"host-name": name}, err)
}

// toLatin1 is what Perl makes of text when it needs bytes.
func toLatin1(s string) ([]byte, error) {
	out := make([]byte, 0, len(s))
	for _, r := range s {
		if r > 0xFF {
			return nil, fail("Wide character in subroutine entry at /usr/share/perl5/PVE/API2/Qemu/Agent.pm.")
		}
		out = append(out, byte(r))
	}
	return out, nil
}

func fromLatin1(b []byte) string { return string(each(b, func(c byte) rune { return rune(c) })) }

func (r *call) agentExec() (any, error) {
	stdin, err := toLatin1(r.args.str("input-data"))
	if err != nil {
		return nil, err
	}
	var pid int
	err = r.ask("guest-exec", func(v *vm, inGuest func(guestCall) error) error {
		remembered := v.processes
		err := inGuest(func(ctx context.Context, g guest.Guest) (err error) {
			pid, err = g.Exec(ctx, r.args["command"], stdin)
			return err
		})
		if err == nil {
			remembered[pid] = true
		}
		return err
	})
	return object{"pid": pid}, err
}

func (r *call) agentExecStatus() (any, error) {
	pid := r.args.int("pid")
	var status guest.Status
	var old bool
	err := r.ask("guest-exec-status", func(v *vm, inGuest func(guestCall) error) error {
		switch old = r.agentOf(v).Old; {
		case !v.processes[pid] && old:
			return guest.Refusal("Invalid parameter 'pid'")
		case !v.processes[pid]:
			return guest.Refusal("PID ld does not exist")
		}
		err := inGuest(func(ctx context.Context, g guest.Guest) (err error) {
			status, err = g.ExecStatus(ctx, pid)
			return err
		})
		if status.Exited {
			delete(v.processes, pid)
		}
		return err
	})
	if err != nil || !status.Exited {
		return object{"exited": 0}, err
	}
	reply := object{"exited": 1, "exitcode": status.ExitCode}
	if status.Signal != 0 {
		reply = object{"exited": 1, "signal": status.Signal}
	}
	for name, output := range map[string][]byte{"out": status.Stdout, "err": status.Stderr} {
		truncated := len(output) > maxAgentOutput
		reply.setIf(name+"-data", fromLatin1(output[:min(len(output), maxAgentOutput)]))
		if truncated || len(output) > 0 && !old {
			reply[name+"-truncated"] = flag(truncated && !old)
		}
	}
	return reply, nil
}

func (r *call) agentWrite() (any, error) {
	content, err := toLatin1(r.args.str("content"))
	if err != nil {
		return nil, err
	}
	var undecodable error
	if !r.args.onOr("encode", true) {
		content, undecodable = base64.StdEncoding.DecodeString(string(content))
	}
	return nil, r.askGuest("guest-file-open", func(ctx context.Context, g guest.Guest) error {
		if undecodable != nil { // the agent has truncated the file by the time it decodes
			return cmp.Or(g.WriteFile(ctx, r.args.str("file"), nil), error(guest.Refusal("Base64 data contains invalid characters")))
		}
		return g.WriteFile(ctx, r.args.str("file"), content)
	})
}

func (r *call) agentRead() (any, error) {
	var rest []byte
	err := r.askGuest("guest-file-open", func(ctx context.Context, g guest.Guest) (err error) {
		rest, err = g.ReadFile(ctx, r.args.str("file"))
		return err
	})
	rest = rest[min(r.args.int("offset"), len(rest)):]
	content := rest[:min(cmp.Or(r.args.int("count"), maxAgentOutput), len(rest))]
	reply := object{"content": fromLatin1(content), "bytes-read": len(content)}
	if !r.args.onOr("decode", true) {
		reply["content"] = base64.StdEncoding.EncodeToString(content)
	}
	if len(content) < len(rest) {
		reply["truncated"] = 1
	}
	return reply, err
}
