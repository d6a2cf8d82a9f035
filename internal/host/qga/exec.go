package qga

import (
	"context"
	"errors"
	"fmt"
)

const (
	// MaxOutput is how much is kept of each of a program's output streams.
	MaxOutput = 4 << 20

	// maxBase64Run decodes to just over MaxOutput, which shows that there was more.
	maxBase64Run   = (MaxOutput/3 + 1) * 4
	maxStatusReply = 2*maxBase64Run + maxReply
)

// Status is the state of a process. Its output arrives once it has exited.
type Status struct {
	Exited   bool `json:"exited"`
	ExitCode int  `json:"exitcode"`
	// Signal is not zero if one killed the process. ExitCode then means nothing.
	Signal          int    `json:"signal"`
	Stdout          []byte `json:"out-data"`
	Stderr          []byte `json:"err-data"`
	StdoutTruncated bool   `json:"out-truncated"`
	StderrTruncated bool   `json:"err-truncated"`
}

// Exec starts a program, with no shell in between, and captures its output for ExecStatus.
func (c *Client) Exec(ctx context.Context, argv []string, stdin []byte) (pid int, err error) {
	if len(argv) == 0 {
		return 0, errors.New("no program to run: argv is empty")
	}
	args := struct {
		Path    string   `json:"path"`
		Args    []string `json:"arg,omitempty"`
		Stdin   []byte   `json:"input-data,omitempty"`
		Capture bool     `json:"capture-output"`
	}{argv[0], argv[1:], stdin, true}
	var reply process
	if err := c.command(ctx, request{"guest-exec", args}, &reply, maxReply); err != nil {
		return 0, err
	}
	if reply.PID <= 0 {
		return 0, fmt.Errorf("%w: no process id", ErrBadReply)
	}
	return reply.PID, nil
}

// ExecStatus reports on a process. The agent forgets a process once it has reported its end, even if that reply is lost.
func (c *Client) ExecStatus(ctx context.Context, pid int) (Status, error) {
	var status Status
	if err := c.command(ctx, request{"guest-exec-status", process{pid}}, &status, maxStatusReply); err != nil {
		return Status{}, err
	}
	if len(status.Stdout) > MaxOutput {
		status.Stdout, status.StdoutTruncated = status.Stdout[:MaxOutput], true
	}
	if len(status.Stderr) > MaxOutput {
		status.Stderr, status.StderrTruncated = status.Stderr[:MaxOutput], true
	}
	return status, nil
}

type process struct {
	PID int `json:"pid"`
}
