package sim

import (
	"context"
	"crypto/tls"
	"io"
	"log/slog"
	"mime"
	"net"
	"net/http"
	"slices"
	"strconv"
	"time"
)

const (
	basePath              = "/api2/json"
	maxHeaderLines        = 64
	maxHeaderBytes        = 8 << 10
	requestsPerConnection = 100
)

// servedKey finds a connection's count of requests in its context.
type servedKey struct{}

func (c *Cluster) listen(n *node, addr string) error {
	listener, err := net.Listen("tcp", addr)
	if err != nil {
		return err
	}
	bound := *listener.Addr().(*net.TCPAddr)
	if bound.IP.IsUnspecified() {
		bound.IP = net.IPv4(127, 0, 0, 1)
	}
	cert, err := c.ca.issue(n.name, bound.IP)
	if err != nil {
		listener.Close()
		return err
	}
	n.url, n.fingerprint = "https://"+bound.String()+basePath, fingerprint(cert)
	n.server = &http.Server{
		Handler:           http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { c.serve(n, w, r) }),
		IdleTimeout:       c.lat.KeepAlive,
		ReadHeaderTimeout: time.Minute,
		ErrorLog:          slog.NewLogLogger(slog.Default().Handler(), slog.LevelDebug),
		ConnContext: func(ctx context.Context, _ net.Conn) context.Context {
			return context.WithValue(ctx, servedKey{}, new(int))
		},
	}
	// Our own TLS listener offers no ALPN, and so no HTTP/2.
	secure := tls.NewListener(nodeListener{listener, n}, &tls.Config{Certificates: []tls.Certificate{cert}})
	c.wg.Go(func() { _ = n.server.Serve(secure) }) // ends with Close
	return nil
}

// nodeListener hangs up while its node is down. It keeps the port, which could not be had back for certain.
type nodeListener struct {
	net.Listener
	node *node
}

func (l nodeListener) Accept() (net.Conn, error) {
	for {
		conn, err := l.Listener.Accept()
		if err != nil || !l.node.down.Load() {
			return conn, err
		}
		conn.Close()
	}
}

func (c *Cluster) serve(n *node, w http.ResponseWriter, r *http.Request) {
	data, err := c.receive(n, r)
	if n.down.Load() {
		err = errHangUp
	}
	if err != nil {
		c.writeError(w, asAPIError(err))
		return
	}
	served := r.Context().Value(servedKey{}).(*int)
	if *served++; *served >= requestsPerConnection {
		w.Header().Set("Connection", "close")
	}
	writeData(w, r, data)
}

func (c *Cluster) receive(n *node, r *http.Request) (any, error) {
	if r.ProtoMajor != 1 {
		return nil, refuse(http.StatusVariantAlsoNegotiates, "http protocol version %d.%d not supported", r.ProtoMajor, r.ProtoMinor)
	}
	if n.down.Load() || headersTooLarge(r) {
		return nil, errHangUp
	}
	body, err := io.ReadAll(io.LimitReader(r.Body, c.bodyLimit()))
	if err != nil {
		return nil, errHangUp
	}
	// Closing on unread data would reset the connection before the client has read our refusal.
	_, _ = io.CopyN(io.Discard, r.Body, 16<<20)
	if !slices.Contains([]string{http.MethodGet, http.MethodPost, http.MethodPut, http.MethodDelete}, r.Method) {
		return nil, refuse(http.StatusNotImplemented, "method '%s' not available", r.Method)
	}
	return c.dispatch(n, r, body)
}

func (c *Cluster) bodyLimit() int64 {
	if c.cfg.OldHTTP {
		return 64 << 10
	}
	return 512 << 10
}

func headersTooLarge(r *http.Request) bool {
	lines, size := 1, len(r.Host)
	for name, values := range r.Header {
		for _, value := range values {
			lines++
			size += len(name) + len(": ") + len(value)
		}
	}
	return lines >= maxHeaderLines || size >= maxHeaderBytes
}

// readArgs gathers the parameters of the body and the query.
func (c *Cluster) readArgs(r *http.Request, body []byte) (args, error) {
	mediaType, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type"))
	switch {
	case len(r.TransferEncoding) > 0:
		return nil, refuse(http.StatusNotImplemented, "chunked transfer encoding not supported")
	case r.ContentLength == 0:
		return parseForm(r.URL.RawQuery), nil
	case r.Method != http.MethodPost && r.Method != http.MethodPut:
		return nil, refuse(http.StatusNotImplemented, "Unexpected content for method '%s'", r.Method)
	case r.ContentLength > c.bodyLimit():
		return nil, refuse(http.StatusNotImplemented, "for data too large")
	case mediaType == "application/json":
		return parseJSON(body, parseForm(r.URL.RawQuery))
	case mediaType == "application/x-www-form-urlencoded" || r.Header.Get("Content-Type") == "":
		return parseForm(string(body) + "&" + r.URL.RawQuery), nil
	}
	return nil, refuse(http.StatusVariantAlsoNegotiates, "upload Content-Type %s not implemented", strconv.Quote(mediaType))
}
