// Package pve is a thin client for the part of the Proxmox VE API that Drover uses.
// It never repeats a write that may have been executed: that takes a look first, which is the caller's job.
package pve

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"drover/internal/tlsconf"
)

const (
	apiRoot = "/api2/json"

	connectTimeout = 10 * time.Second
	// Proxmox gives each hop 30 s, and its own verdict says more than ours.
	requestTimeout = 40 * time.Second
	// Proxmox closes a connection after 5 idle seconds, and a write that meets the closing socket is in doubt.
	idleTimeout = 3 * time.Second

	maxReplyBytes = 64 << 20
	// What a guest prints is the guest's choice, so it gets less room than a listing of the cluster.
	maxAgentReplyBytes = 4 << 20
)

// Config says where the cluster is, and how each side proves who it is.
type Config struct {
	// URLs are nodes of one cluster, with or without /api2/json.
	URLs []string
	// TokenID is "user@realm!name". TokenFile wins over TokenSecret, and is read again when it changes.
	TokenID, TokenSecret, TokenFile string
	// Fingerprints are SHA-256 sums of the nodes' certificates. If there are any, they decide instead of CAFile,
	// which is read again for each connection.
	CAFile       string
	Fingerprints []string
	// Transport, if set, replaces the network and TLS. It lets a simulated cluster run on a simulated clock.
	Transport http.RoundTripper
	// Permit, if set, is asked before each write is sent, and an error stops it.
	Permit func(context.Context) error
}

// Client calls one cluster, through whichever of its URLs last worked.
type Client struct {
	urls      []string
	preferred atomic.Int32
	token     token
	permit    func(context.Context) error
	http      *http.Client
}

// New checks the configuration. It does not use the network.
func New(config Config) (*Client, error) {
	if len(config.URLs) == 0 {
		return nil, errors.New("--proxmox-api-url is required, as in https://pve1:8006")
	}
	urls := make([]string, len(config.URLs))
	for i, raw := range config.URLs {
		var err error
		if urls[i], err = baseURL(raw); err != nil {
			return nil, fmt.Errorf("--proxmox-api-url: %w", err)
		}
	}
	token, err := newToken(config.TokenID, config.TokenSecret, config.TokenFile)
	if err != nil {
		return nil, err
	}
	transport := config.Transport
	if transport == nil {
		dial, err := tlsconf.Dialer(&net.Dialer{Timeout: connectTimeout}, func() (*tls.Config, error) {
			return trustConfig(config.CAFile, config.Fingerprints)
		})
		if err != nil {
			return nil, err
		}
		transport = &http.Transport{DialTLSContext: dial, IdleConnTimeout: idleTimeout, MaxIdleConnsPerHost: 64}
	}
	return &Client{urls: urls, token: token, permit: config.Permit, http: &http.Client{
		Transport:     transport,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}, nil
}

// baseURL accepts a host as people type it, or as the browser's address bar shows it.
func baseURL(raw string) (string, error) {
	raw = strings.TrimSpace(raw)
	if strings.Contains(raw, "@") {
		return "", errors.New("a URL must not hold credentials: use --proxmox-token-id and --proxmox-token-file")
	}
	full, bare := raw, !strings.Contains(raw, "://")
	if bare {
		full = "https://" + raw
	}
	u, err := url.Parse(full)
	if err != nil || u.Scheme != "https" || u.Hostname() == "" {
		return "", fmt.Errorf("%q is not an HTTPS URL such as https://pve1:8006", raw)
	}
	if bare && u.Port() == "" {
		u.Host = net.JoinHostPort(u.Hostname(), "8006")
	}
	prefix := u.EscapedPath()
	if i := strings.Index(strings.ToLower(prefix), "/api2"); i >= 0 {
		prefix = prefix[:i]
	}
	return "https://" + strings.ToLower(u.Host) + strings.TrimRight(prefix, "/") + apiRoot, nil
}

// Endpoints returns a client for each URL alone.
func (c *Client) Endpoints() []*Client {
	clients := make([]*Client, len(c.urls))
	for i, u := range c.urls {
		clients[i] = &Client{urls: []string{u}, token: c.token, permit: c.permit, http: c.http}
	}
	return clients
}

// Close drops idle connections.
func (c *Client) Close() { c.http.CloseIdleConnections() }

// Distrust makes later calls start at the next URL, for when the answering node has lost touch with its cluster.
func (c *Client) Distrust() { c.leave(c.preferred.Load()) }

func (c *Client) leave(endpoint int32) {
	c.preferred.CompareAndSwap(endpoint, (endpoint+1)%int32(len(c.urls)))
}

type request struct {
	method, path string
	query        url.Values
	body         any
}

func get[T any](ctx context.Context, c *Client, path string, query url.Values) (T, error) {
	return call[T](ctx, c, request{method: http.MethodGet, path: path, query: query})
}

func call[T any](ctx context.Context, c *Client, req request) (T, error) {
	var reply struct{ Data T }
	body, err := c.failOver(ctx, req)
	if err != nil {
		return reply.Data, err
	}
	if err := json.Unmarshal(body, &reply); err != nil {
		return reply.Data, &ConnError{Call: req.String(), Sent: true, Err: fmt.Errorf("the reply is not from the Proxmox API: %w", err)}
	}
	return reply.Data, nil
}

func (r request) String() string { return r.method + " " + r.path }

// failOver tries each URL in turn, for as long as doing so cannot execute a write twice.
func (c *Client) failOver(ctx context.Context, req request) ([]byte, error) {
	var failure error
	first, count := c.preferred.Load(), int32(len(c.urls))
	for i := range count {
		endpoint := (first + i) % count
		body, err := c.send(ctx, c.urls[endpoint], req)
		if err == nil || ctx.Err() != nil || !blamesEndpoint(err) {
			return body, err
		}
		c.leave(endpoint)
		if req.method != http.MethodGet && MayHaveRun(err) {
			return nil, err
		}
		// An answer says most about the next attempt, and a node that may come back more than an untrusted one.
		if failure == nil || Status(failure) == 0 && !IsUntrusted(err) {
			failure = err
		}
	}
	return nil, failure
}

func (c *Client) send(ctx context.Context, base string, req request) ([]byte, error) {
	if req.method != http.MethodGet && c.permit != nil {
		if err := c.permit(ctx); err != nil {
			return nil, &ConnError{Call: req.String(), Err: err}
		}
	}
	var payload bytes.Buffer
	if req.body != nil {
		encoder := json.NewEncoder(&payload)
		encoder.SetEscapeHTML(false)
		if err := encoder.Encode(req.body); err != nil {
			return nil, fmt.Errorf("%s: %w", req, err)
		}
	}
	target := base + req.path
	if len(req.query) > 0 {
		target += "?" + req.query.Encode()
	}

	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	var connected atomic.Bool
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { connected.Store(true) }})
	httpReq, err := http.NewRequestWithContext(ctx, req.method, target, &payload)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", req, err)
	}
	secret := c.token.secret()
	httpReq.Header.Set("Authorization", "PVEAPIToken="+c.token.id+"="+secret)
	if req.body != nil {
		httpReq.Header.Set("Content-Type", "application/json")
	}

	failed := func(err error) error {
		if urlErr, ok := errors.AsType[*url.Error](err); ok {
			err = urlErr.Err
		}
		return &ConnError{Call: req.String() + " at " + httpReq.URL.Host, Sent: connected.Load(), Err: err}
	}
	resp, err := c.http.Do(httpReq)
	if err != nil {
		return nil, failed(err)
	}
	defer resp.Body.Close()
	limit := maxReplyBytes
	if strings.Contains(req.path, "/agent/") {
		limit = maxAgentReplyBytes
	}
	body, err := io.ReadAll(io.LimitReader(resp.Body, int64(limit)+1))
	switch {
	case resp.StatusCode != http.StatusOK:
		return nil, newError(req, resp, body, secret)
	case err != nil:
		return nil, failed(err)
	case len(body) > limit:
		return nil, fmt.Errorf("%s: the reply is over the limit of %d MiB", req, limit>>20)
	}
	return body, nil
}
