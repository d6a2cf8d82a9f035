package main

import (
	"errors"

	"github.com/spf13/pflag"

	"drover/internal/backend/hosts"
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
