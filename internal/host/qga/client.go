// Package qga is a client for qemu-guest-agent. It assumes the worst of the guest: every call is bounded in time
// and in the memory that its reply may take.
package qga

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net"
	"time"
)

const (
	// MaxCallTime bounds a call whose context allows longer.
	MaxCallTime = 30 * time.Second

	maxReply = 256 << 10
)

// Dial connects to the host's end of the agent's serial port.
type Dial func(ctx context.Context) (net.Conn, error)

// Client talks to one guest. Concurrent calls take turns.
type Client struct {
	dial Dial
	turn chan struct{} // a lock on the fields below that a context can give up on

	channel   *channel
	abandoned *handle // a file that an interrupted call left open in the guest
}

// New returns a client that connects on first use, and again when the connection is lost.
func New(dial Dial) *Client {
	return &Client{dial: dial, turn: make(chan struct{}, 1)}
}

// Close waits for the call in progress and drops the connection. A later call connects again.
func (c *Client) Close() {
	c.turn <- struct{}{}
	defer func() { <-c.turn }()
	c.disconnect()
}

// converse gives talk sole use of a synchronised channel.
//
// It synchronises every time, not only after a failure: a guest can reboot without the connection noticing, and
// a command must not be left waiting in the port for an agent that starts later.
func (c *Client) converse(ctx context.Context, talk func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, MaxCallTime)
	defer cancel()
	select {
	case c.turn <- struct{}{}:
		defer func() { <-c.turn }()
	case <-ctx.Done():
		return fmt.Errorf("%w: waiting for an earlier call: %w", ErrUnreachable, ctx.Err())
	}
	if err := c.connect(ctx); err != nil {
		c.disconnect()
		return fmt.Errorf("%w: %w", ErrUnreachable, err)
	}
	return talk(ctx)
}

func (c *Client) connect(ctx context.Context) error {
	if c.channel != nil {
		if err := c.channel.sync(ctx); err == nil || ctx.Err() != nil {
			return err
		}
		c.disconnect() // QEMU may have been restarted since the last call
	}
	conn, err := c.dial(ctx)
	if err != nil {
		return err
	}
	c.channel = &channel{conn: conn, in: bufio.NewReader(conn)}
	return c.channel.sync(ctx)
}

func (c *Client) disconnect() {
	if c.channel != nil {
		c.channel.conn.Close()
		c.channel = nil
	}
}

// command holds a conversation of one request.
func (c *Client) command(ctx context.Context, req request, result any, limit int) error {
	return c.converse(ctx, func(ctx context.Context) error {
		return c.channel.call(ctx, req, result, limit)
	})
}

// answered reports whether the agent replied properly, which leaves the channel in step.
func answered(err error) bool {
	var refusal *Refusal
	return err == nil || errors.As(err, &refusal)
}
