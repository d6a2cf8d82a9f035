package main

import (
	"context"
	"errors"
	"log/slog"

	"github.com/spf13/pflag"

	"drover/internal/backend/hosts"
	"drover/internal/node"
	"drover/internal/provider"
)

// hostsFlags are the settings of the hosts backend.
type hostsFlags struct {
	path string
	file hosts.File
}

func (f *hostsFlags) register(flags *pflag.FlagSet) {
	flags.StringVar(&f.path, "hosts", "", "JSON or YAML file of the drover-agents to run VMs on, in place of Proxmox")
}

// load reads the file, and returns its zones.
func (f *hostsFlags) load(nodes []string) (zones []string, err error) {
	switch {
	case f.path == "":
		return nil, errors.New("the hosts backend requires --hosts")
	case len(nodes) > 0:
		return nil, errors.New("--nodes does not go with --hosts, whose agents are the zones")
	}
	f.file, err = hosts.Load(f.path)
	return f.file.Zones(), err
}

func (f *hostsFlags) open(ctx context.Context, label string, guest node.Config, offerings []provider.Offering, log *slog.Logger) (provider.Backend, error) {
	backend, err := hosts.New(hosts.Config{File: f.file, Label: label, Guest: guest, Log: log})
	if err != nil {
		return nil, err
	}
	if err := backend.Check(ctx, offerings); err != nil {
		return nil, err
	}
	backend.KeepNetworks(ctx)
	backend.KeepWarm(ctx, offerings)
	return backend, nil
}
