package node

import (
	"context"
	"embed"
	"errors"
	"fmt"
	"strings"
	"time"

	"drover/internal/wait"
)

//go:embed scripts/*.sh
var scriptFiles embed.FS

var (
	stageScript   = load("stage")
	discardScript = load("discard")
	hookScript    = load("job", "hook")
	readyScript   = load("kube", "ready")
	drainScript   = load("kube", "drain")
	commandScript = load("job", "kube", "command")
	resetScript   = load("job", "kube", "reset")
)

// script is a sh program that is sent to the guest with each call, so templates need nothing of ours.
type script struct{ name, text string }

// load joins the prelude and the named files, without their comment lines. The last one names the script.
func load(names ...string) script {
	var text strings.Builder
	for _, name := range append([]string{"prelude"}, names...) {
		source, err := scriptFiles.ReadFile("scripts/" + name + ".sh")
		if err != nil {
			panic(err)
		}
		for line := range strings.Lines(string(source)) {
			if line = strings.TrimLeft(line, "\t"); line != "\n" && !strings.HasPrefix(line, "#") {
				text.WriteString(line)
			}
		}
	}
	return script{name: "drover-" + names[len(names)-1], text: text.String()}
}

// run runs the script until one attempt is seen to end by itself, so every script must be safe to repeat.
func (s script) run(ctx context.Context, guest Guest, stdin string, args ...string) (Result, error) {
	argv := []string{"/bin/sh", "-c", s.text, s.name}
	for _, arg := range args {
		argv = append(argv, escape(arg))
	}
	var last error
	for pause := newPause(); ; {
		result, err := guest.Exec(ctx, argv, stdin)
		switch {
		case errors.Is(err, ErrUnusable):
			return Result{}, err
		case err == nil && result.ExitCode > 128:
			last = fmt.Errorf("%s was killed by signal %d", s.name, result.ExitCode-128)
		case err == nil:
			return result, nil
		case ctx.Err() == nil || last == nil:
			last = err
		}
		if err := pause.Sleep(ctx); err != nil {
			return Result{}, fmt.Errorf("await agent exec: %w", gaveUp(err, last))
		}
	}
}

// output is run for a script that has no reason to fail.
func (s script) output(ctx context.Context, guest Guest, stdin string, args ...string) (string, error) {
	result, err := s.run(ctx, guest, stdin, args...)
	if err != nil {
		return "", err
	}
	if result.ExitCode != 0 {
		return "", fmt.Errorf("%s: %w", s.name, exitError(result.ExitCode, result.Stderr, nil))
	}
	return strings.TrimSpace(result.Stdout), nil
}

// escape makes text a printf format in printable ASCII. The prelude turns it back.
func escape(text string) string {
	var escaped strings.Builder
	for _, b := range []byte(text) {
		if b < ' ' || b > '~' || b == '\\' || b == '%' {
			fmt.Fprintf(&escaped, `\%03o`, b)
		} else {
			escaped.WriteByte(b)
		}
	}
	return escaped.String()
}

func newPause() *wait.Backoff {
	return &wait.Backoff{Min: 20 * time.Millisecond, Max: 2 * time.Second}
}

// gaveUp adds to the end of a wait what was last in the way.
func gaveUp(end, last error) error {
	switch {
	case last == nil:
		return end
	case errors.Is(last, end):
		return last
	}
	return fmt.Errorf("%w; last: %w", end, last)
}

// exitError reports a failed command, with the end of its output less any secrets.
func exitError(code int, output string, blob []byte) error {
	if reason := excerpt(output, blob); reason != "" {
		return fmt.Errorf("guest command exited %d: %s", code, reason)
	}
	return fmt.Errorf("guest command exited %d", code)
}
