package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"

	"drover/internal/atomicfile"
	"drover/internal/pve/sim"
	"drover/internal/pve/sim/qemuguest"
)

const simInfoFile = "sim.json"

type simFlags struct {
	cluster                          sim.Config
	dir, guests, guestImage, latency string
	scale                            float64
	broadcast                        time.Duration
	localTemplates                   bool
}

// simInfo is the content of sim.json.
type simInfo struct {
	APIURL       string   `json:"api_url"`
	CAFile       string   `json:"ca_file"`
	TokenID      string   `json:"token_id"`
	TokenFile    string   `json:"token_file"`
	Pool         string   `json:"pool"`
	AdminToken   string   `json:"admin_token"`
	APIURLs      []string `json:"api_urls"`
	Fingerprints []string `json:"fingerprints"`
}

func newSimCommand() *cobra.Command {
	var f simFlags
	cmd := &cobra.Command{
		Use:     "sim --dir DIR",
		Short:   "Serve a simulated Proxmox VE cluster",
		Long:    "Serve a simulated Proxmox VE cluster over HTTPS. Once it is serving, DIR/sim.json says how to reach it.",
		Example: "  drover sim --dir sim --nodes pve1,pve2",
		Args:    cobra.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return f.run(cmd.Context(), cmd.OutOrStdout()) },
	}
	flags := cmd.Flags()
	flags.StringVar(&f.cluster.Addr, "addr", "127.0.0.1:8006", "the first node's address; the others take free ports")
	flags.StringVar(&f.dir, "dir", "", "directory for sim.json, the CA, the token and guests' disks (required)")
	flags.StringSliceVar(&f.cluster.Nodes, "nodes", []string{"pve1", "pve2"}, "names of the nodes")
	flags.StringVar(&f.guests, "guests", "scripted", "what runs in a VM: scripted or qemu")
	flags.StringVar(&f.guestImage, "guest-image", "", "qcow2 image for --guests qemu (default: the one from make guests)")
	flags.IntVar(&f.cluster.Version, "pve-version", 9, "Proxmox VE release: 8 or 9")
	flags.BoolVar(&f.cluster.OldHTTP, "old-http", false, "limit bodies to 64 KiB and leave the message out of error bodies")
	flags.BoolVar(&f.localTemplates, "local-templates", false, "add templates 9001, 9002, ... on each node's local-lvm")
	flags.StringVar(&f.latency, "latency", "fast", "pace of the cluster: fast or realistic")
	flags.Float64Var(&f.scale, "latency-scale", 1, "multiplies the times of --latency realistic")
	flags.DurationVar(&f.broadcast, "broadcast-interval", 0, "how stale cluster/resources gets (default 2s if fast, 10s if realistic)")
	return cmd
}

func (f *simFlags) run(ctx context.Context, out io.Writer) error {
	if f.dir == "" {
		return errors.New("--dir is required: it is where sim.json is written")
	}
	dir, err := filepath.Abs(f.dir)
	if err != nil {
		return err
	}
	cfg, err := f.config(dir)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	// Whoever waits for the file must not read an earlier run's.
	if err := os.Remove(filepath.Join(dir, simInfoFile)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	cluster, err := sim.Start(cfg)
	if err != nil {
		return err
	}
	defer cluster.Close()
	if err := publishSim(cluster, dir); err != nil {
		return err
	}
	fmt.Fprintf(out, "Simulating Proxmox VE at %s; see %s\n", cluster.URL(), filepath.Join(dir, simInfoFile))
	<-ctx.Done()
	return nil
}

func (f *simFlags) config(dir string) (cfg sim.Config, err error) {
	cfg = f.cluster
	if len(cfg.Nodes) == 0 {
		return cfg, errors.New("--nodes must name at least one node")
	}
	if cfg.Latencies, err = f.latencies(); err != nil {
		return cfg, err
	}
	cfg.Templates = []sim.Template{{VMID: sim.DefaultTemplate}}
	if f.localTemplates {
		for i, node := range cfg.Nodes {
			cfg.Templates = append(cfg.Templates, sim.Template{VMID: sim.DefaultTemplate + 1 + i, Node: node, Storage: sim.LocalStorage})
		}
	}
	switch {
	case f.guests == "qemu":
		cfg.NewGuest, err = qemuguest.NewFactory(filepath.Join(dir, "guests"), f.guestImage)
	case f.guests != "scripted":
		err = fmt.Errorf("--guests %q is not known: use scripted or qemu", f.guests)
	case f.guestImage != "":
		err = errors.New("--guest-image needs --guests qemu")
	}
	return cfg, err
}

func (f *simFlags) latencies() (l *sim.Latencies, err error) {
	switch {
	case f.broadcast < 0:
		return nil, errors.New("--broadcast-interval must not be negative")
	case !(f.scale > 0 && f.scale <= 1000):
		return nil, errors.New("--latency-scale must be above 0 and at most 1000")
	case f.latency == "realistic":
		l = sim.Realistic(f.scale)
	case f.latency != "fast":
		return nil, fmt.Errorf("--latency %q is not known: use fast or realistic", f.latency)
	case f.scale != 1:
		return nil, errors.New("--latency-scale needs --latency realistic")
	default:
		// Work is quick, but whoever runs into a lock or a silent agent waits as long as on a real cluster.
		l = sim.Fast()
		l.Timeouts, l.Broadcast = sim.RealTimeouts(), 2*time.Second
		l.HA, l.Migrate = 2*time.Second, time.Second
	}
	if f.broadcast > 0 {
		l.Broadcast = f.broadcast
	}
	return l, nil
}

// publishSim writes the CA, Drover's token and, last, sim.json.
func publishSim(cluster *sim.Cluster, dir string) error {
	info := simInfo{
		APIURL: cluster.URL(), CAFile: filepath.Join(dir, "ca.pem"), Pool: cluster.Pool(),
		TokenID: cluster.Token().ID, TokenFile: filepath.Join(dir, "token"), AdminToken: cluster.AdminToken().Value(),
		APIURLs: cluster.URLs(), Fingerprints: cluster.Fingerprints(),
	}
	encoded, err := json.MarshalIndent(info, "", "  ")
	if err != nil {
		return err
	}
	if err := atomicfile.Write(info.CAFile, cluster.CAPEM(), 0o644); err != nil {
		return err
	}
	if err := atomicfile.Write(info.TokenFile, []byte(cluster.Token().Secret), 0o600); err != nil {
		return err
	}
	return atomicfile.Write(filepath.Join(dir, simInfoFile), append(encoded, '\n'), 0o600)
}
