package main

import (
	"context"
	"errors"

	"drover/internal/backend/fake"
	"drover/internal/backend/hosts"
	"drover/internal/backend/proxmox"
	"drover/internal/provider"
)

func (d *daemon) openBackend(ctx context.Context) error {
	guest, err := d.guest()
	if err != nil {
		return err
	}
	switch d.backend {
	case backendFake:
		d.log.Warn("using the fake backend: no machine is real")
		d.backendFor = func(context.Context) provider.Backend { return &fake.Backend{} }
		return nil
	case backendHosts:
		backend, err := hosts.New(hosts.Config{File: d.hosts.file, Label: d.label, Guest: guest, Log: d.log, Permit: d.permit})
		if err != nil {
			return err
		}
		d.backendFor = func(term context.Context) provider.Backend {
			backend.KeepNetworks(term)
			backend.KeepWarm(term, d.offerings)
			return backend
		}
		return backend.Check(ctx, d.offerings)
	}

	d.proxmox.config.API.Permit = d.permit
	backend, err := d.proxmox.backend(d.label, guest, d.log)
	if err != nil {
		return err
	}
	d.backendFor = func(context.Context) provider.Backend { return backend }
	err = backend.Check(ctx, d.offerings)
	// An outage is no reason to stay down: BigFleet still needs the list of machines.
	if errors.Is(err, proxmox.ErrUnreachable) {
		d.log.Warn("skipping the start-up check", "err", err)
		return nil
	}
	return err
}
