package host

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
)

const maxReplyBytes = 256 << 20

// Client calls one agent. A refusal comes back as an *Error.
type Client struct {
	// URL is the agent's address, such as https://host1:8080.
	URL string
	// Token returns the bearer token for each request. It is nil for an agent that wants none.
	Token func() string
	// HTTP is nil for http.DefaultClient.
	HTTP *http.Client
}

// IsLoopback says that a host name or address can only mean this machine, so that a token may go there without TLS.
func IsLoopback(name string) bool {
	ip, _ := netip.ParseAddr(strings.Trim(name, "[] ")) // a name leaves it invalid
	return ip.IsLoopback() || strings.EqualFold(name, "localhost")
}

// StatusOf is the HTTP status of a refusal, and zero for any other error.
func StatusOf(err error) int {
	if refusal, ok := errors.AsType[*Error](err); ok {
		return refusal.Status
	}
	return 0
}

// CodeOf is the code of a refusal, if it has one.
func CodeOf(err error) Code {
	if refusal, ok := errors.AsType[*Error](err); ok {
		return refusal.Code
	}
	return ""
}

func (c *Client) address(path string, query url.Values) string {
	address := strings.TrimRight(c.URL, "/") + path
	if len(query) > 0 {
		address += "?" + query.Encode()
	}
	return address
}

func (c *Client) header() http.Header {
	header := http.Header{}
	if c.Token != nil {
		header.Set("Authorization", "Bearer "+c.Token())
	}
	return header
}

// Backup returns the agent's records as they are now, for `drover-agent restore`.
func (c *Client) Backup(ctx context.Context) ([]byte, error) {
	return c.send(ctx, http.MethodGet, "/backup", nil, nil)
}

// send returns the body of a successful reply.
func (c *Client) send(ctx context.Context, method, path string, query url.Values, body []byte) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, method, c.address(path, query), bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header = c.header()
	client := c.HTTP
	if client == nil {
		client = http.DefaultClient
	}
	reply, err := client.Do(request)
	if err != nil {
		return nil, err
	}
	defer reply.Body.Close()
	if reply.StatusCode >= http.StatusMultipleChoices {
		return nil, refusalIn(reply)
	}
	content, err := io.ReadAll(io.LimitReader(reply.Body, maxReplyBytes+1))
	if len(content) > maxReplyBytes {
		return nil, fmt.Errorf("%s %s: the reply is over the limit of %d MiB", method, path, maxReplyBytes>>20)
	}
	return content, err
}

func refusalIn(reply *http.Response) *Error {
	refusal := &Error{Status: reply.StatusCode}
	if json.NewDecoder(io.LimitReader(reply.Body, 1<<20)).Decode(refusal) != nil || refusal.Message == "" {
		refusal.Message = "unexpected reply: " + reply.Status
	}
	return refusal
}

// call sends in, unless it is nil, and receives an Out, both as JSON.
func call[Out any](ctx context.Context, c *Client, method, path string, query url.Values, in any) (out Out, err error) {
	var body []byte
	if in != nil {
		if body, err = json.Marshal(in); err != nil {
			return out, err
		}
	}
	if body, err = c.send(ctx, method, path, query, body); err != nil {
		return out, err
	}
	if err := json.Unmarshal(body, &out); err != nil {
		return out, fmt.Errorf("%s %s: the reply is not an agent's: %w", method, path, err)
	}
	return out, nil
}
