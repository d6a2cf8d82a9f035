package sim

import (
	"bufio"
	"bytes"
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httptrace"
	"slices"
	"strings"
	"syscall"
	"time"
)

// RoundTrip serves a request to one of URLs without a network. As over one, a request that has been received
// is carried out even if its sender has gone.
func (c *Cluster) RoundTrip(req *http.Request) (*http.Response, error) {
	i := slices.IndexFunc(c.nodes, func(n *node) bool { return strings.HasPrefix(req.URL.String(), n.url) })
	if err := req.Context().Err(); err != nil {
		return nil, err
	}
	if i < 0 || c.nodes[i].down.Load() {
		return nil, syscall.EHOSTUNREACH
	}
	if trace := httptrace.ContextClientTrace(req.Context()); trace != nil && trace.GotConn != nil {
		trace.GotConn(httptrace.GotConnInfo{})
	}
	received := req.WithContext(context.WithValue(c.ctx, servedKey{}, new(int)))
	if received.Body == nil {
		received.Body = http.NoBody
	}
	w, served := &recorder{ResponseRecorder: httptest.NewRecorder()}, make(chan struct{})
	go func() {
		defer close(served)
		c.serve(c.nodes[i], w, received)
	}()
	select {
	case <-req.Context().Done():
		return nil, req.Context().Err()
	case <-served:
	}
	switch {
	case w.raw == nil:
		return w.Result(), nil
	case w.raw.Len() == 0:
		return nil, io.EOF
	}
	return http.ReadResponse(bufio.NewReader(w.raw), req)
}

// recorder also takes the replies that are written to the bare connection, for the sake of their reason phrase.
type recorder struct {
	*httptest.ResponseRecorder
	raw *bytes.Buffer
}

func (r *recorder) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	r.raw = &bytes.Buffer{}
	return noConn{}, bufio.NewReadWriter(nil, bufio.NewWriter(r.raw)), nil
}

type noConn struct{ net.Conn }

func (noConn) Close() error                     { return nil }
func (noConn) SetWriteDeadline(time.Time) error { return nil }
