package main

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"time"

	"golang.org/x/net/netutil"

	"drover/internal/agent"
	"drover/internal/agent/config"
	"drover/internal/agent/server"
	"drover/internal/telemetry"
	"drover/internal/tlsconf"
)

const (
	maxConnections = 1024
	stopPatience   = 10 * time.Second
)

func serve(ctx context.Context, cfg *config.Config) (err error) {
	if os.Geteuid() != 0 {
		return errors.New("the agent makes namespaces and links, so it must run as root")
	}
	log := slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: cfg.LogLevel()}))
	warnOfChoices(cfg, log)
	if err := cfg.MakeDirs(); err != nil {
		return err
	}
	access, err := server.NewAccess(cfg.API)
	if err != nil {
		return err
	}
	listener, err := listen(cfg.API, log)
	if err != nil {
		return err
	}
	defer listener.Close()
	probes, err := telemetry.Start(cfg.Prometheus.HostPort(), log)
	if err != nil {
		return err
	}
	defer probes.Close()

	a, err := agent.Start(ctx, cfg, log, probes.Registry)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, a.Stop()) }()

	mux := http.NewServeMux()
	mux.Handle("/", server.Handler(ctx, a, access, log))
	probes.AddProbes(mux)
	api := &http.Server{
		Handler: mux, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 2 * time.Minute, MaxHeaderBytes: 32 << 10,
		ErrorLog: slog.NewLogLogger(log.Handler(), slog.LevelWarn),
	}
	failed := make(chan error, 1)
	go func() { failed <- api.Serve(listener) }()
	probes.SetReady(true)
	log.Info("serving the API", "addr", listener.Addr().String(), "auth", cfg.API.Auth, "tls", cfg.API.TLS.Cert != "",
		"accel", a.Accel(), "dhcp", cfg.DHCP.Backend, "metrics_addr", probes.Addr)

	select {
	case err = <-failed:
	case <-ctx.Done():
	}
	probes.SetReady(false)
	log.Info("shutting down; guests keep running")
	patience, cancel := context.WithTimeout(context.Background(), stopPatience)
	defer cancel()
	if api.Shutdown(patience) != nil {
		return errors.Join(err, api.Close())
	}
	return err
}

func listen(api config.API, log *slog.Logger) (net.Listener, error) {
	var secure *tls.Config
	if api.TLS.Cert != "" {
		var err error
		if secure, err = tlsconf.Server(tlsconf.Files{Cert: api.TLS.Cert, Key: api.TLS.Key, CA: api.TLS.ClientCA}, log); err != nil {
			return nil, fmt.Errorf("api.tls: %w", err)
		}
	}
	listener, err := net.Listen("tcp", api.HostPort())
	if err != nil {
		return nil, fmt.Errorf("listen on %s: %w", api.HostPort(), err)
	}
	listener = netutil.LimitListener(listener, maxConnections)
	if secure != nil {
		listener = tls.NewListener(listener, secure)
	}
	return listener, nil
}

func warnOfChoices(cfg *config.Config, log *slog.Logger) {
	if cfg.API.Auth == config.AuthNone && cfg.API.TLS.ClientCA == "" {
		log.Warn("api.auth is none: whoever can reach the API controls this host's VMs", "addr", cfg.API.HostPort())
	}
	if cfg.Admin.Enabled {
		log.Warn("admin.enabled has no effect: the API shows everything but secrets")
	}
}
