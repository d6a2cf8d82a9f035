package agent

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"drover/api/host"
	"drover/internal/host/qga"
	"drover/internal/wait"
)

const (
	defaultExecSeconds, maxExecSeconds = 60, 3600
	// maxUnprintable is for each output stream. JSON takes six bytes for one such, here and in the caller's memory.
	maxUnprintable = 1 << 20
	// agentPatience is how long a guest agent may be silent before a caller hears of it.
	agentPatience = 10 * time.Second
)

// Exec runs a program in a guest and waits for it.
func (a *Agent) Exec(ctx context.Context, ref host.Ref, req host.ExecRequest) (host.ExecResult, error) {
	return a.exec(ctx, ref, req.Argv, []byte(req.Stdin), cmp.Or(req.TimeoutSeconds, defaultExecSeconds))
}

func (a *Agent) exec(ctx context.Context, ref host.Ref, argv []string, stdin []byte, seconds int) (none host.ExecResult, err error) {
	switch {
	case len(argv) == 0 || argv[0] == "":
		return none, invalid("argv is required")
	case slices.ContainsFunc(argv, func(arg string) bool { return strings.Contains(arg, "\x00") }):
		return none, invalid("argv holds a NUL")
	case seconds < 1 || seconds > maxExecSeconds:
		return none, invalid("timeout_seconds must be from 1 to %d", maxExecSeconds)
	}
	machine, err := a.machineIn(ref, host.Running)
	if err != nil {
		return none, err
	}
	ctx, cancel := context.WithTimeout(ctx, time.Duration(seconds)*time.Second)
	defer cancel()
	status, err := runIn(ctx, machine.Agent(), argv, stdin)
	if err != nil {
		return none, err
	}
	result := host.ExecResult{ExitCode: status.ExitCode, Stdout: asText(status.Stdout), Stderr: asText(status.Stderr)}
	result.Truncated = status.StdoutTruncated || status.StderrTruncated || len(result.Stdout) < len(status.Stdout) || len(result.Stderr) < len(status.Stderr)
	if status.Signal != 0 {
		result.ExitCode = 128 + status.Signal
	}
	return result, nil
}

// asText ends output at its limit of control characters and of bytes that are not UTF-8.
func asText(output []byte) string {
	text, unprintable := string(output), 0
	for i, r := range text {
		if r < ' ' && r != '\n' && r != '\r' && r != '\t' || r == utf8.RuneError {
			if unprintable++; unprintable > maxUnprintable {
				return text[:i]
			}
		}
	}
	return text
}

// runIn's errors say whether the program can have run.
func runIn(ctx context.Context, guest *qga.Client, argv []string, stdin []byte) (status qga.Status, err error) {
	knock, cancel := context.WithTimeout(ctx, agentPatience)
	defer cancel()
	pid := 0
	if err = guest.Ping(knock); err != nil {
		err = qga.ErrUnreachable
	} else {
		pid, err = guest.Exec(ctx, argv, stdin)
	}
	if refused, ok := errors.AsType[*qga.Refusal](err); ok {
		return status, refusal(http.StatusUnprocessableEntity, host.CodeGuestRefused, "the guest agent refused: %.500s", refused.Description)
	}
	if errors.Is(err, qga.ErrUnreachable) {
		return status, refusal(http.StatusServiceUnavailable, "", "the guest agent does not answer: the guest may be booting, or lack qemu-guest-agent")
	}
	// An end is noticed within a quarter of the time that the program ran, and within 250 ms.
	for began := time.Now(); err == nil && !status.Exited; {
		if err = wait.Sleep(ctx, min(5*time.Millisecond+time.Since(began)/4, 250*time.Millisecond)); err == nil {
			status, err = guest.ExecStatus(ctx, pid)
		}
	}
	if err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return status, refusal(http.StatusGatewayTimeout, "", "no result within timeout_seconds; the program was not killed, and may still be running")
	}
	if err != nil {
		return status, refusal(http.StatusGatewayTimeout, "", "no result from the guest, where the program may have run or be running: %.500s", err)
	}
	return status, nil
}

var fileMode = regexp.MustCompile(`^[0-7]{3,4}$`)

// writeScript replaces a file at once, and never shows it with another mode. The guest agent's own write would do neither.
const writeScript = `PATH=/usr/bin:/bin:$PATH; umask 077; t="$1.$$.tmp"
[ ! -d "$1" ] || { echo "it is a directory" >&2; exit 1; }
cat >"$t" && chmod "$2" "$t" && mv -f "$t" "$1" || { rm -f "$t"; exit 1; }`

// WriteFile creates or replaces a file in a guest.
func (a *Agent) WriteFile(ctx context.Context, ref host.Ref, file, mode string, content []byte) error {
	if !path.IsAbs(file) {
		return invalid("path must be absolute")
	}
	if !fileMode.MatchString(mode) {
		return invalid("mode must be octal, such as 0644")
	}
	result, err := a.exec(ctx, ref, []string{"/bin/sh", "-c", writeScript, "sh", file, mode}, content, defaultExecSeconds)
	if err == nil && result.ExitCode != 0 {
		err = unusable("path: the guest could not write it: %.500s", strings.TrimSpace(result.Stderr))
	}
	return err
}
