package host

import (
	"context"
	"net"
	"net/http"
	"strconv"

	"github.com/coder/websocket"
)

// PowerAction is something to do with a VM's power.
type PowerAction string

const (
	Start  PowerAction = "start"
	Stop   PowerAction = "stop"
	Reboot PowerAction = "reboot"
)

// Power returns once the request is stored. With force, the guest gets no time to shut down.
func (c *Client) Power(ctx context.Context, ref Ref, action PowerAction, force bool) (VM, error) {
	return call[VM](ctx, c, http.MethodPost, ref.in("/vms")+"/"+string(action), ref.query("force", strconv.FormatBool(force)), nil)
}

// DestroyVM deletes a VM from any state, and gives the guest no time to shut down.
func (c *Client) DestroyVM(ctx context.Context, ref Ref) (VM, error) {
	return call[VM](ctx, c, http.MethodDelete, ref.in("/vms"), ref.query("force", "true"), nil)
}

func (c *Client) ChangeVM(ctx context.Context, ref Ref, change VMChange) (VM, error) {
	return call[VM](ctx, c, http.MethodPatch, ref.in("/vms"), ref.query(), change)
}

// Exec runs a program in the guest and waits for it. Status 503 means that it was not started; after 504 it may have been.
func (c *Client) Exec(ctx context.Context, ref Ref, request ExecRequest) (ExecResult, error) {
	return call[ExecResult](ctx, c, http.MethodPost, ref.in("/vms")+"/exec", ref.query(), request)
}

// WriteFile creates or replaces a file in the guest, with a mode in octal such as "0600".
func (c *Client) WriteFile(ctx context.Context, ref Ref, path, mode string, content []byte) error {
	_, err := c.send(ctx, http.MethodPut, ref.in("/vms")+"/file", ref.query("path", path, "mode", mode), content)
	return err
}

// SerialLog returns the latest output of the serial port.
func (c *Client) SerialLog(ctx context.Context, ref Ref) ([]byte, error) {
	return c.send(ctx, http.MethodGet, ref.in("/vms")+"/log", ref.query(), nil)
}

// Console connects to the serial port, until ctx ends or the connection is closed.
func (c *Client) Console(ctx context.Context, ref Ref) (net.Conn, error) {
	options := &websocket.DialOptions{HTTPClient: c.HTTP, HTTPHeader: c.header()}
	conn, reply, err := websocket.Dial(ctx, c.address(ref.in("/vms")+"/console", ref.query()), options) //nolint:bodyclose // Dial does that
	if err != nil && reply != nil {
		return nil, refusalIn(reply)
	}
	if err != nil {
		return nil, err
	}
	return websocket.NetConn(ctx, conn, websocket.MessageBinary), nil
}
