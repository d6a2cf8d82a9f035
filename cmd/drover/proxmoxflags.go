package main

import (
	"fmt"
	"log/slog"
	"strings"

	"github.com/spf13/pflag"

	"drover/internal/backend/proxmox"
	"drover/internal/node"
)

// proxmoxFlags are the settings of the Proxmox backend.
type proxmoxFlags struct {
	apiURL       string
	fingerprints string
	config       proxmox.Config
}

func (f *proxmoxFlags) register(flags *pflag.FlagSet) {
	api := &f.config.API
	flags.StringVar(&f.apiURL, "proxmox-api-url", "", "Proxmox API URL, such as https://pve1:8006; a comma-separated list fails over")
	flags.StringVar(&api.TokenID, "proxmox-token-id", "", "API token, as user@realm!name")
	flags.StringVar(&api.TokenSecret, "proxmox-token-secret", "", "the token's secret; other users can see arguments, so prefer --proxmox-token-file")
	flags.StringVar(&api.TokenFile, "proxmox-token-file", "", "file with the token's secret; wins over --proxmox-token-secret, and is read again when it changes")
	flags.StringVar(&api.CAFile, "proxmox-ca-file", "", "PEM file of the CA that signs the nodes' certificates")
	flags.StringVar(&f.fingerprints, "proxmox-tls-fingerprint", "", "comma-separated SHA-256 fingerprints of the nodes' certificates; wins over --proxmox-ca-file")
	flags.StringVar(&f.config.Pool, "proxmox-pool", "", "resource pool for the VMs")
	flags.StringVar(&f.config.Storage, "proxmox-storage", "", "storage for the VMs' disks, which makes clones full (default: the template's)")
	flags.BoolVar(&f.config.FullClone, "proxmox-full-clone", false, "copy the template's disks even where a linked clone is possible")
	flags.Var(&f.config.VMIDs, "proxmox-vmid-range", "VMIDs for new VMs, such as 5000-5999 (default: from the cluster's next free id)")
	flags.IntVar(&f.config.ParallelClones, "proxmox-parallel-clones", proxmox.DefaultParallelClones, "most clones, and most destroys, at once on one storage")
}

func (f *proxmoxFlags) backend(label string, guest node.Config, log *slog.Logger) (*proxmox.Backend, error) {
	config := f.config
	if config.ParallelClones < 1 {
		return nil, fmt.Errorf("--proxmox-parallel-clones must be positive, not %d", config.ParallelClones)
	}
	config.API.URLs, config.API.Fingerprints = commaItems(f.apiURL), commaItems(f.fingerprints)
	config.Pool, config.Storage = strings.TrimSpace(config.Pool), strings.TrimSpace(config.Storage)
	config.Label, config.Guest, config.Log = label, guest, log
	return proxmox.New(config)
}

func commaItems(list string) []string {
	var items []string
	for item := range strings.SplitSeq(list, ",") {
		if item = strings.TrimSpace(item); item != "" {
			items = append(items, item)
		}
	}
	return items
}
