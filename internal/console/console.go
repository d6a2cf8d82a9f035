// Package console serves a read-only page of a provider's fleet and of agents' networks.
// A source is asked only when a page asks, so no answer is older than a moment.
package console

import (
	"context"
	"embed"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"net/url"
	"time"

	"google.golang.org/grpc"

	"drover/api/host"
	"drover/internal/cli"
	"drover/internal/cli/remote"
)

// askTimeout is how long a silent source can pass for a live one.
const askTimeout = 5 * time.Second

const policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"

//go:embed page
var files embed.FS

// Sources are what the page shows. Provider may be nil.
type Sources struct {
	Provider *grpc.ClientConn
	Agents   []remote.Agent
}

// Serve runs until ctx ends.
func Serve(ctx context.Context, address string, sources Sources, serving func(url string)) error {
	if name, _, err := net.SplitHostPort(address); err != nil || !host.IsLoopback(name) {
		return cli.Errorf(cli.Usage, "--listen %q must be loopback, as in 127.0.0.1:9080, because the page has no login; from elsewhere use ssh -L", address)
	}
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return fmt.Errorf("%w; choose another --listen", err)
	}
	server := &http.Server{Handler: guard(routes(sources)), ReadHeaderTimeout: 10 * time.Second, IdleTimeout: time.Minute}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	serving("http://" + listener.Addr().String())
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

type sourcesView struct {
	Provider string   `json:"provider"`
	Agents   []string `json:"agents"`
}

func routes(sources Sources) http.Handler {
	mux, view := http.NewServeMux(), sourcesView{Agents: []string{}}
	page, _ := fs.Sub(files, "page") // the name is valid
	mux.Handle("GET /", http.FileServerFS(page))
	if sources.Provider != nil {
		view.Provider = sources.Provider.Target()
		f := newFleet(sources.Provider)
		mux.Handle("GET /api/fleet", answer(f.overview))
		mux.Handle("GET /api/machine", answer(f.machine))
	}
	for _, agent := range sources.Agents {
		view.Agents = append(view.Agents, agent.Zone)
	}
	mux.Handle("GET /api/agent", answer(agents(sources.Agents).topology))
	mux.Handle("GET /api/sources", answer(func(context.Context, url.Values) (sourcesView, error) { return view, nil }))
	return mux
}

// guard keeps other sites out: the Host check stops one whose name has been pointed at loopback.
func guard(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		header := w.Header()
		header.Set("Content-Security-Policy", policy)
		header.Set("X-Content-Type-Options", "nosniff")
		header.Set("Cross-Origin-Resource-Policy", "same-origin")
		header.Set("Referrer-Policy", "no-referrer")
		header.Set("Cache-Control", "no-store")
		switch site := r.Header.Get("Sec-Fetch-Site"); {
		case !host.IsLoopback((&url.URL{Host: r.Host}).Hostname()):
			http.Error(w, "open the console as localhost or 127.0.0.1", http.StatusMisdirectedRequest)
		case r.URL.Path != "/" && (site == "cross-site" || site == "same-site"):
			http.Error(w, "other sites may not read the console", http.StatusForbidden)
		default:
			next.ServeHTTP(w, r)
		}
	})
}

type failure struct {
	Error string `json:"error"`
}

func answer[View any](ask func(context.Context, url.Values) (View, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeout(r.Context(), askTimeout)
		defer cancel()
		view, err := ask(ctx, r.URL.Query())
		status, body := http.StatusOK, any(view)
		if err != nil {
			status, body = http.StatusBadGateway, failure{err.Error()}
			if cli.CodeOf(err) == cli.NotFound {
				status = http.StatusNotFound
			}
		}
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(status)
		_ = json.NewEncoder(w).Encode(body) // the page has gone
	}
}
