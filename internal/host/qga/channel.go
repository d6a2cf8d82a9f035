package qga

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"time"
)

const (
	// delimiter never occurs in UTF-8. It resets the agent's parser, and marks the start of its reply to a sync.
	delimiter = 0xFF

	// Only the latest sync counts, so patience must grow until it outlasts a slow guest's round trip.
	firstSyncWait = 500 * time.Millisecond
	lastSyncWait  = 8 * time.Second

	maxSyncReply   = 128
	maxRefusalText = 4 << 10
)

// channel is a connection to a guest's serial port. The port outlives connections, so either direction may hold
// the remains of an earlier conversation.
type channel struct {
	conn net.Conn
	in   *bufio.Reader
}

type request struct {
	Command   string `json:"execute"`
	Arguments any    `json:"arguments,omitempty"`
}

// sync repeats a handshake until the agent echoes it. After that, the next reply belongs to the next request.
func (c *channel) sync(ctx context.Context) error {
	for patience := firstSyncWait; ; patience = min(2*patience, lastSyncWait) {
		attempt, cancel := context.WithTimeout(ctx, patience)
		err := c.until(attempt, c.handshake)
		cancel()
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if !errors.Is(err, context.DeadlineExceeded) {
			return err
		}
	}
}

func (c *channel) handshake() error {
	id := rand.Int64N(1 << 53)
	if _, err := fmt.Fprintf(c.conn, "\xff"+`{"execute":"guest-sync-delimited","arguments":{"id":%d}}`+"\n", id); err != nil {
		return err
	}
	var line []byte
	for {
		b, err := c.in.ReadByte()
		switch {
		case err != nil:
			return err
		case b == delimiter:
			line = line[:0]
		case b == '\n':
			var echoed int64
			if decode(line, &echoed) == nil && echoed == id {
				return nil
			}
			line = line[:0]
		case len(line) < maxSyncReply:
			line = append(line, b)
		}
	}
}

// call sends a request and decodes a reply of at most limit bytes into result.
func (c *channel) call(ctx context.Context, req request, result any, limit int) error {
	var line []byte
	err := c.until(ctx, func() (err error) {
		if err = json.NewEncoder(c.conn).Encode(req); err == nil {
			line, err = c.readLine(limit)
		}
		return err
	})
	switch {
	case errors.Is(err, ErrTooLarge):
		return err
	case err != nil:
		return fmt.Errorf("%w: %w", ErrNoReply, err)
	}
	return decode(line, result)
}

// readLine skips what a run of base64 has beyond maxBase64Run, so that a program's excess output costs no memory.
func (c *channel) readLine(limit int) ([]byte, error) {
	var line []byte
	for run := 0; ; {
		part, err := c.in.ReadSlice('\n')
		for _, b := range part {
			if run++; !isBase64(b) {
				run = 0
			}
			if run <= maxBase64Run {
				line = append(line, b)
			}
		}
		if len(line) > limit {
			return nil, fmt.Errorf("the guest agent's reply is %w: over %d bytes", ErrTooLarge, limit)
		}
		if !errors.Is(err, bufio.ErrBufferFull) {
			return line, err
		}
	}
}

func isBase64(b byte) bool {
	return 'A' <= b && b <= 'Z' || 'a' <= b && b <= 'z' || '0' <= b && b <= '9' || b == '+' || b == '/' || b == '='
}

// until runs io, and interrupts it when ctx ends.
func (c *channel) until(ctx context.Context, io func() error) error {
	if err := c.conn.SetDeadline(time.Time{}); err != nil {
		return err
	}
	interrupted := make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		_ = c.conn.SetDeadline(time.Unix(1, 0)) // fails only if closed, which interrupts too
		close(interrupted)
	})
	err := io()
	if !stop() {
		<-interrupted // or it could hit the next exchange
	}
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return ctx.Err()
	}
	return err
}

func decode(line []byte, result any) error {
	var reply struct {
		Return json.RawMessage `json:"return"`
		Error  *Refusal        `json:"error"`
	}
	err := json.Unmarshal(line, &reply)
	if r := reply.Error; err == nil && r != nil {
		r.Description = r.Description[:min(len(r.Description), maxRefusalText)]
		return r
	}
	if err != nil || string(reply.Return) == "null" || json.Unmarshal(reply.Return, result) != nil {
		return ErrBadReply // without the content, which may be a secret
	}
	return nil
}
