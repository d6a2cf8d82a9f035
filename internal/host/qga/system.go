package qga

import (
	"context"
	"errors"
	"time"
)

// Ping checks that the agent answers. While the guest boots it waits, until ctx ends.
func (c *Client) Ping(ctx context.Context) error {
	return c.command(ctx, request{Command: "guest-ping"}, &struct{}{}, maxReply)
}

// HostName returns the name that the guest gives itself.
func (c *Client) HostName(ctx context.Context) (string, error) {
	var reply struct {
		Name string `json:"host-name"`
	}
	err := c.command(ctx, request{Command: "guest-get-host-name"}, &reply, maxReply)
	return reply.Name, err
}

// ShutdownMode says what follows a shutdown.
type ShutdownMode string

// The modes of Shutdown.
const (
	PowerOff ShutdownMode = "powerdown"
	Reboot   ShutdownMode = "reboot"
)

// refusalWait is how long Shutdown listens. The agent replies to a shutdown only to refuse it.
const refusalWait = 2 * time.Second

// Shutdown asks the guest to shut down. Success means that a live agent was asked and did not refuse; only QEMU
// can tell whether the guest went down.
func (c *Client) Shutdown(ctx context.Context, mode ShutdownMode) error {
	args := struct {
		Mode ShutdownMode `json:"mode"`
	}{mode}
	return c.converse(ctx, func(ctx context.Context) error {
		listening, cancel := context.WithTimeout(ctx, refusalWait)
		defer cancel()
		err := c.channel.call(listening, request{"guest-shutdown", args}, &struct{}{}, maxReply)
		if errors.Is(err, ErrNoReply) && ctx.Err() == nil {
			return nil
		}
		return err
	})
}
