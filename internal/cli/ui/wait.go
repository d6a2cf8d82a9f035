package ui

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"drover/internal/cli"
	"drover/internal/wait"
)

// Waiter is the values of --no-wait and --timeout.
type Waiter struct {
	Skip    bool
	timeout time.Duration
}

func (w *Waiter) Register(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&w.Skip, "no-wait", false, "return once the request is stored")
	w.RegisterTimeout(cmd)
}

// RegisterTimeout is for a command that must wait.
func (w *Waiter) RegisterTimeout(cmd *cobra.Command) {
	cmd.Flags().DurationVar(&w.timeout, "timeout", 30*time.Minute, "how long to wait, or 0 for no limit; the work itself goes on")
}

// Progress is one look at work under way.
type Progress struct {
	Finished bool
	State    string
	// Done and Total are bytes, if the work has a size.
	Done, Total int64
}

// Await looks until the work finishes or fails, and shows how it goes. It outlasts a restart of the server.
func (w *Waiter) Await(cmd *cobra.Command, subject string, look func(context.Context) (Progress, error)) error {
	if w.Skip {
		return nil
	}
	ctx, cancel := context.WithTimeout(cmd.Context(), cmp.Or(w.timeout, math.MaxInt64))
	defer cancel()
	line := statusLine{cmd: cmd, subject: subject, began: time.Now()}
	defer line.clear()
	last := "not seen yet"
	for pause := (wait.Backoff{Min: 20 * time.Millisecond, Max: 250 * time.Millisecond}); ctx.Err() == nil; _ = pause.Sleep(ctx) {
		progress, err := look(ctx)
		switch {
		case err == nil && progress.Finished:
			return nil
		case ctx.Err() != nil:
			continue
		case cli.CodeOf(err) == cli.Unreachable:
			progress = Progress{State: "unknown (" + err.Error() + ")"}
		case err != nil:
			return err
		}
		last = progress.State
		line.show(progress)
	}
	if cmd.Context().Err() != nil {
		return cli.Errorf(cli.Interrupted, "stopped waiting for %s, which was %s; the work goes on", subject, last)
	}
	return cli.Errorf(cli.TimedOut, "after %s, %s is still %s; the work goes on", w.timeout, subject, last)
}

// statusLine is redrawn on a terminal. Elsewhere it is a new line for each state, and for each tenth of a size.
type statusLine struct {
	cmd     *cobra.Command
	subject string
	began   time.Time
	shown   string
	frame   int
}

const eraseLine = "\r\x1b[K"

func (l *statusLine) show(p Progress) {
	text := cli.Printable(l.subject + ": " + p.State)
	fd, live := Terminal(l.cmd.ErrOrStderr())
	if !live {
		if p.Total > 0 {
			text += fmt.Sprintf(", %d%% of %s", p.share(10)*10, Bytes(p.Total))
		}
		if text != l.shown {
			l.cmd.PrintErrln(text)
		}
		l.shown = text
		return
	}
	const barWidth = 24
	if p.Total > 0 {
		filled := p.share(barWidth)
		text += fmt.Sprintf(" %s%s %d%% of %s", strings.Repeat("█", filled), strings.Repeat("░", barWidth-filled), p.share(100), Bytes(p.Total))
	} else if p.Done > 0 {
		text += " " + Bytes(p.Done)
	}
	spinner := []rune("⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏")
	l.frame++
	l.shown = fmt.Sprintf("%c %s (%s)", spinner[l.frame%len(spinner)], text, time.Since(l.began).Truncate(time.Second))
	if width, _, _ := term.GetSize(fd); width > 1 {
		l.shown = fmt.Sprintf("%.*s", width-1, l.shown) // a line that wraps cannot be redrawn
	}
	l.cmd.PrintErr(eraseLine, l.shown)
}

func (l *statusLine) clear() {
	if _, live := Terminal(l.cmd.ErrOrStderr()); live && l.shown != "" {
		l.cmd.PrintErr(eraseLine)
	}
}

func (p Progress) share(of int64) int { return int(min(max(p.Done, 0), p.Total) * of / p.Total) }
