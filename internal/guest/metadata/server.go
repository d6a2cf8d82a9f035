package metadata

import (
	"io"
	"io/fs"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"path"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

// Limits for each guest. All unknown sources together count as one more.
const (
	requestsPerSecond = 50
	requestBurst      = 200
	maxConnections    = 32
	// net/http adds 4 KiB to this.
	maxHeaderBytes = 4 << 10
)

// Guest is whoever sends from one of its IPs.
type Guest struct {
	// Name is also the directory of its documents.
	Name       string       `json:"name"`
	InstanceID string       `json:"instance_id"`
	IPs        []netip.Addr `json:"ips"`
}

type budget struct {
	requests    *rate.Limiter
	connections int
}

func newBudget() *budget { return &budget{requests: rate.NewLimiter(requestsPerSecond, requestBurst)} }

type caller struct {
	Guest
	*budget
}

// Server gives each guest its own documents. It reads them for each request, so their size costs no memory.
type Server struct {
	documents fs.FS
	log       *slog.Logger

	mu        sync.Mutex
	byName    map[string]caller
	byIP      map[netip.Addr]caller
	strangers *budget
	open      map[net.Conn]*budget
}

// NewServer serves the files <guest name>/<document>.
func NewServer(documents fs.FS, log *slog.Logger) *Server {
	return &Server{documents: documents, log: log, strangers: newBudget(), open: map[net.Conn]*budget{}}
}

// SetGuests replaces all guests.
func (s *Server) SetGuests(guests []Guest) {
	s.mu.Lock()
	defer s.mu.Unlock()
	byName, byIP := map[string]caller{}, map[netip.Addr]caller{}
	for _, guest := range guests {
		known := caller{guest, s.byName[guest.Name].budget}
		if known.budget == nil {
			known.budget = newBudget()
		}
		byName[guest.Name] = known
		for _, ip := range guest.IPs {
			byIP[ip] = known
		}
	}
	s.byName, s.byIP = byName, byIP
}

// Guest is the zero Guest if none has that name.
func (s *Server) Guest(name string) Guest {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.byName[name].Guest
}

// Serve returns when the listener fails or is closed.
func (s *Server) Serve(listener net.Listener) error {
	server := http.Server{
		Handler: s, ConnState: s.countConnection, MaxHeaderBytes: maxHeaderBytes,
		ReadTimeout: 10 * time.Second, IdleTimeout: 10 * time.Second, WriteTimeout: time.Minute,
		DisableGeneralOptionsHandler: true,
		ErrorLog:                     slog.NewLogLogger(s.log.Handler(), slog.LevelWarn),
	}
	return server.Serve(listener)
}

func (s *Server) identify(remote string) (caller, netip.Addr) {
	source, _ := netip.ParseAddrPort(remote)
	ip := source.Addr().Unmap()
	s.mu.Lock()
	defer s.mu.Unlock()
	if known, found := s.byIP[ip]; found {
		return known, ip
	}
	return caller{budget: s.strangers}, ip
}

func (s *Server) countConnection(conn net.Conn, state http.ConnState) {
	switch state {
	case http.StateNew:
		who, _ := s.identify(conn.RemoteAddr().String())
		s.mu.Lock()
		defer s.mu.Unlock()
		if who.connections >= maxConnections {
			conn.Close()
			return
		}
		who.connections++
		s.open[conn] = who.budget
	case http.StateClosed:
		s.mu.Lock()
		defer s.mu.Unlock()
		if counted := s.open[conn]; counted != nil {
			counted.connections--
			delete(s.open, conn)
		}
	}
}

func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	who, ip := s.identify(r.RemoteAddr)
	switch {
	case !who.requests.Allow():
		w.Header().Set("Retry-After", "1")
		w.Header().Set("Connection", "close")
		http.Error(w, "too many requests", http.StatusTooManyRequests)
	case who.Name == "":
		s.log.Warn("metadata request refused", "source", ip, "reason", "no VM has this address")
		http.Error(w, "no VM has the address "+ip.String(), http.StatusNotFound)
	case r.Method != http.MethodGet && r.Method != http.MethodHead:
		w.Header().Set("Allow", "GET, HEAD")
		http.Error(w, "method not allowed", http.StatusMethodNotAllowed)
	default:
		s.route(w, r, who.Guest, ip)
	}
}

func (s *Server) route(w http.ResponseWriter, r *http.Request, guest Guest, ip netip.Addr) {
	switch name := strings.TrimPrefix(strings.TrimPrefix(r.URL.Path, "/"), "latest/"); name {
	case "meta-data", "meta-data/", "user-data", "vendor-data", "network-config":
		s.sendDocument(w, guest, strings.TrimSuffix(name, "/"))
	case "meta-data/instance-id":
		sendText(w, guest.InstanceID)
	case "meta-data/local-hostname", "meta-data/hostname":
		sendText(w, guest.Name)
	case "meta-data/local-ipv4":
		sendText(w, ip.String())
	default:
		http.NotFound(w, r)
	}
}

func sendText(w http.ResponseWriter, text string) {
	w.Header().Set("Content-Type", "text/plain")
	_, _ = io.WriteString(w, text)
}

func (s *Server) sendDocument(w http.ResponseWriter, guest Guest, name string) {
	file, err := s.documents.Open(path.Join(guest.Name, name))
	var info fs.FileInfo
	if err == nil {
		defer file.Close()
		info, err = file.Stat()
	}
	if err != nil {
		// Not a 404, which would tell the guest that it has no such document.
		s.log.Error("metadata document unreadable", "vm", guest.Name, "error", err)
		http.Error(w, "the host cannot read "+name, http.StatusServiceUnavailable)
		return
	}
	w.Header().Set("Content-Type", "text/yaml")
	w.Header().Set("Content-Length", strconv.FormatInt(info.Size(), 10))
	if _, err := io.Copy(w, file); err == nil {
		s.log.Info("metadata sent", "vm", guest.Name, "document", name)
	}
}
