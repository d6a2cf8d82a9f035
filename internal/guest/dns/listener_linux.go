package dns

import (
	"net"
	"net/netip"
	"sync"
)

// fairListener hangs up on a guest that has its share of connections, so that none can take them all.
type fairListener struct {
	net.Listener
	server *Server
}

func (l fairListener) Accept() (net.Conn, error) {
	for {
		conn, err := l.Listener.Accept()
		if err != nil {
			return nil, err
		}
		from, _ := netip.ParseAddrPort(conn.RemoteAddr().String())
		share := l.server.allowanceOf(l.server.zone.Load(), from.Addr()).connections
		if share.TryAcquire(1) {
			return &countedConn{conn, sync.OnceFunc(func() { share.Release(1) })}, nil
		}
		l.server.complain("dns connection closed", from.Addr(), "too many connections")
		conn.Close()
	}
}

type countedConn struct {
	net.Conn
	release func()
}

func (c *countedConn) Close() error {
	c.release()
	return c.Conn.Close()
}
