//go:build linux

// Package doctor examines a host and its VMs from outside the agent, so that it also works when the agent does not.
package doctor

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"time"

	"drover/api/host"
	"drover/internal/agent"
	"drover/internal/agent/config"
	"drover/internal/agent/server"
	"drover/internal/doctor"
	"drover/internal/store"
	"drover/internal/tlsconf"
)

const (
	askTimeout = 30 * time.Second
	// repairFix does at once what the watchdog would.
	repairFix = "systemctl restart drover-agent  # it repairs as it starts, and guests keep running"
)

type examination struct {
	*doctor.Report
	cfg *config.Config
	// api is nil unless the agent answers.
	api *host.Client
}

// Examine checks the host, the agent if it runs, and one of its resources, or all of them if target is nil.
func Examine(ctx context.Context, cfg *config.Config, connect func() (*host.Client, error), target *Target, report *doctor.Report) {
	e := &examination{Report: report, cfg: cfg}
	e.checkHost(ctx)
	e.checkCredentials()
	if e.checkDatabase() {
		e.checkRunning(ctx, connect)
	} else {
		e.checkStartable()
	}
	ctx, cancel := context.WithTimeout(ctx, 4*askTimeout)
	defer cancel()
	switch {
	case e.api == nil && target == nil:
	case e.api == nil:
		e.Fail(target.Kind, target.Name+" cannot be examined without the agent", "systemctl start drover-agent")
	case target == nil:
		e.checkResources(ctx)
	case target.Kind == "vm":
		e.checkVM(ctx, target.Name)
	default:
		e.checkResource(ctx, *target)
	}
}

func (e *examination) checkCredentials() {
	api := e.cfg.API
	if api.TLS.Cert != "" {
		e.ServerCertificate("api tls", tlsconf.Files{Cert: api.TLS.Cert, Key: api.TLS.Key, CA: api.TLS.ClientCA})
	}
	if api.Auth == config.AuthNone && api.TLS.ClientCA == "" {
		e.Warn("api auth", "api.auth is none: whoever can reach the API controls this host's VMs", "# set api.auth to token")
	}
	// NewAccess would write a token file that is missing.
	if _, err := os.Stat(api.TokenFile); !errors.Is(err, fs.ErrNotExist) {
		_, err := server.NewAccess(api)
		e.Passes("api auth", err, "(umask 077; openssl rand -hex 32 >"+doctor.Command(api.TokenFile)+")  # and give it to the callers")
	}
}

// checkDatabase returns whether an agent has it open.
func (e *examination) checkDatabase() (locked bool) {
	path := agent.DatabaseFile(e.cfg)
	found, err := doctor.OnCopy(path, func(duplicate string) error {
		db, err := store.OpenBolt(duplicate)
		if err != nil {
			return err
		}
		return errors.Join(agent.ClaimFormat(db), db.Close())
	})
	switch locked = errors.Is(err, doctor.ErrLocked); {
	case locked:
	case err != nil:
		e.Fail("database", path+": "+err.Error(), "drover-agent restore --help  # move the file away and restore a backup, unless the cause is the version or the user")
	case found:
		e.OK("database", path+" can be opened")
	default:
		e.OK("database", path+" will be made")
	}
	if _, err := os.Stat(path + ".key"); err == nil {
		_, err := store.ReadSealer(path + ".key")
		e.Passes("database", err, doctor.Comment("put "+path+".key back from your backup"))
	}
	return locked
}

func (e *examination) checkStartable() {
	e.Warn("agent", "it does not run, so its resources are not checked", "systemctl start drover-agent || journalctl -u drover-agent -n 100")
	api, metrics := e.cfg.API.HostPort(), e.cfg.Prometheus.HostPort()
	e.Passes("address", doctor.TryListen(api), doctor.ListenFix(api, "api.port"))
	e.Passes("address", doctor.TryListen(metrics), doctor.ListenFix(metrics, "prometheus.port"))
	e.OKUnlessFaulted("address", api+" and "+metrics+" are free")
}

func (e *examination) checkRunning(ctx context.Context, connect func() (*host.Client, error)) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	api, err := connect()
	if err == nil {
		_, err = api.VPCs().List(ctx)
	}
	if err != nil {
		e.Fail("agent", "a process holds the database, but the API does not serve: "+err.Error(),
			doctor.Command("fuser", "-v", agent.DatabaseFile(e.cfg))+"  # is it still starting, or an agent with another --config?")
		return
	}
	e.api = api
	e.OK("agent", "it answers at "+api.URL)
}
