package pve

import (
	"context"
	"encoding/json"
	"net/http"
	"net/url"
	"strconv"
)

// Ping succeeds if the guest agent answers. If it does not, the call holds one of the node's workers for 3 s.
func (c *Client) Ping(ctx context.Context, vm VM) error {
	_, err := call[json.RawMessage](ctx, c, request{method: http.MethodPost, path: vm.path("/agent/ping")})
	return err
}

// Exec starts a command in the guest and returns its process id. The guest logs argv, but not stdin.
func (c *Client) Exec(ctx context.Context, vm VM, argv []string, stdin string) (int, error) {
	body := struct {
		Command []string `json:"command"`
		Stdin   string   `json:"input-data,omitempty"`
	}{argv, stdin}
	reply, err := call[struct{ PID Int }](ctx, c, request{method: http.MethodPost, path: vm.path("/agent/exec"), body: body})
	return int(reply.PID), err
}

// ExecStatus is the state of a command. Once it has exited, it has either an ExitCode or a Signal.
type ExecStatus struct {
	Exited   Int
	ExitCode *Int
	Signal   Int
	Stdout   string `json:"out-data"`
	Stderr   string `json:"err-data"`
}

// ExecStatus asks the guest agent, which reports a command's end only once.
func (c *Client) ExecStatus(ctx context.Context, vm VM, pid int) (ExecStatus, error) {
	return get[ExecStatus](ctx, c, vm.path("/agent/exec-status"), url.Values{"pid": {strconv.Itoa(pid)}})
}
