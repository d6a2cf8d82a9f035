package qga

import (
	"cmp"
	"context"
	"fmt"
	"slices"
)

// chunkSize, in base64, fits in maxReply.
const chunkSize = 128 << 10

type handle struct {
	ID int64 `json:"handle"`
}

// WriteFile creates or replaces a file. It is not atomic, and the agent gives a new file mode 0666: put secrets in a
// private directory.
func (c *Client) WriteFile(ctx context.Context, path string, content []byte) error {
	return c.withFile(ctx, path, "wb", func(ctx context.Context, file handle) error {
		for chunk := range slices.Chunk(content, chunkSize) {
			args := struct {
				handle
				Data []byte `json:"buf-b64"`
			}{file, chunk}
			var reply struct {
				Count int `json:"count"`
			}
			if err := c.channel.call(ctx, request{"guest-file-write", args}, &reply, maxReply); err != nil {
				return err
			}
			if reply.Count != len(chunk) {
				return &Refusal{Description: fmt.Sprintf("short write to %s: %d of %d bytes", path, reply.Count, len(chunk))}
			}
		}
		return nil
	})
}

// ReadFile returns a file's content, or ErrTooLarge if that is over limit bytes.
func (c *Client) ReadFile(ctx context.Context, path string, limit int) ([]byte, error) {
	var content []byte
	err := c.withFile(ctx, path, "rb", func(ctx context.Context, file handle) error {
		args := struct {
			handle
			Count int `json:"count"`
		}{file, chunkSize}
		for len(content) <= limit {
			var reply struct {
				Data []byte `json:"buf-b64"`
				EOF  bool   `json:"eof"`
			}
			if err := c.channel.call(ctx, request{"guest-file-read", args}, &reply, maxReply); err != nil {
				return err
			}
			content = append(content, reply.Data...)
			if reply.EOF {
				break
			}
			if len(reply.Data) == 0 {
				return fmt.Errorf("%w: neither data nor the end of the file", ErrBadReply)
			}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	if len(content) > limit {
		return nil, fmt.Errorf("%s is %w: over %d bytes", path, ErrTooLarge, limit)
	}
	return content, nil
}

// withFile opens a file for use and closes it. If the conversation breaks off, the next withFile closes it.
func (c *Client) withFile(ctx context.Context, path, mode string, use func(context.Context, handle) error) error {
	args := struct {
		Path string `json:"path"`
		Mode string `json:"mode"`
	}{path, mode}
	return c.converse(ctx, func(ctx context.Context) error {
		if c.abandoned != nil {
			if err := c.closeFile(ctx, *c.abandoned); !answered(err) {
				return err
			}
		}
		var file handle
		if err := c.channel.call(ctx, request{"guest-file-open", args}, &file.ID, maxReply); err != nil {
			return err
		}
		c.abandoned = &file
		err := use(ctx, file)
		if !answered(err) {
			return err
		}
		return cmp.Or(err, c.closeFile(ctx, file))
	})
}

func (c *Client) closeFile(ctx context.Context, file handle) error {
	err := c.channel.call(ctx, request{"guest-file-close", file}, &struct{}{}, maxReply)
	if answered(err) {
		c.abandoned = nil
	}
	return err
}
