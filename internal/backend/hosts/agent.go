package hosts

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"drover/api/host"
	"drover/internal/tlsconf"
	"drover/internal/userfile"
)

const (
	// callTimeout outlasts one poll of host.Collection.Wait.
	callTimeout = 40 * time.Second
	// askTimeout is the most that one silent agent adds to a question put to all.
	askTimeout = 5 * time.Second
)

var tokenForm = regexp.MustCompile(`^[!-~]{1,512}$`)

// agent is the way to one host.
type agent struct {
	Agent
	api *host.Client
	// execs has no time limit, since a command in a guest has none.
	execs *host.Client
	// allocating is held from choosing an address until the agent has stored it.
	allocating chan struct{}
	held       atomic.Pointer[map[netip.Addr]bool]
	// silent keeps an outage to one line in the log.
	silent atomic.Bool
}

// Connect reads an agent's token and certificates, and returns a client whose calls have a time limit unless that is zero.
func (config Agent) Connect(timeout time.Duration) (*host.Client, error) {
	dialer := &net.Dialer{Timeout: 10 * time.Second, KeepAliveConfig: net.KeepAliveConfig{Enable: true, Interval: 5 * time.Second, Count: 3}}
	dialTLS, err := tlsconf.Dialer(dialer, func() (*tls.Config, error) {
		return tlsconf.Client(tlsconf.Files{Cert: config.CertFile, Key: config.KeyFile, CA: config.CAFile})
	})
	if err != nil {
		return nil, err
	}
	token, err := followToken(config.TokenFile)
	if err != nil {
		return nil, err
	}
	transport := &http.Transport{DialContext: dialer.DialContext, DialTLSContext: dialTLS, MaxIdleConnsPerHost: 16, IdleConnTimeout: time.Minute}
	return &host.Client{URL: config.URL, Token: token, HTTP: &http.Client{
		Transport: transport, Timeout: timeout,
		// A redirect could take the token to plain HTTP.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}, nil
}

func newAgent(config Agent, permit func(context.Context) error) (*agent, error) {
	api, err := config.Connect(callTimeout)
	if err != nil {
		return nil, err
	}
	api.HTTP.Transport = permitted{api.HTTP.Transport, permit}
	execs := &host.Client{URL: api.URL, Token: api.Token, HTTP: new(*api.HTTP)}
	execs.HTTP.Timeout = 0
	return &agent{Agent: config, api: api, execs: execs, allocating: make(chan struct{}, 1)}, nil
}

type permitted struct {
	next   http.RoundTripper
	permit func(context.Context) error
}

func (p permitted) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.Method != http.MethodGet && p.permit != nil {
		if err := p.permit(request.Context()); err != nil {
			return nil, err
		}
	}
	return p.next.RoundTrip(request)
}

// followToken reads the file for each request. Like the agent's own, it may hold several tokens; the first is sent.
func followToken(path string) (func() string, error) {
	if path == "" {
		return nil, nil
	}
	return userfile.Follow(func() (string, error) {
		text, err := userfile.ReadText(path)
		if err != nil {
			return "", fmt.Errorf("read token_file: %w", err)
		}
		tokens := strings.Fields(text)
		if len(tokens) == 0 || !tokenForm.MatchString(tokens[0]) {
			return "", fmt.Errorf("token_file %s must hold a token from the agent's api.token_file", path)
		}
		return tokens[0], nil
	})
}

// askAll asks the agents side by side, and returns the outcome for each.
func (b *Backend) askAll(ctx context.Context, ask func(ctx context.Context, i int, a *agent) error) []error {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	failures := make([]error, len(b.agents))
	var asking sync.WaitGroup
	for i, a := range b.agents {
		asking.Go(func() {
			if err := ask(ctx, i, a); err != nil {
				failures[i] = fmt.Errorf("zone %s: %w", a.Zone, err)
			}
		})
	}
	asking.Wait()
	return failures
}
