package main

import (
	"io"

	"github.com/spf13/cobra"

	"drover/internal/backend/proxmox"
	"drover/internal/cli"
)

func newSetupCommand() *cobra.Command {
	var setup proxmox.Setup
	onProxmox := &cobra.Command{
		Use:   "proxmox",
		Short: "Print the pveum commands that make a least-privilege token",
		Example: `  drover setup proxmox --pve-version 9 --storage ceph
  drover setup proxmox --pve-version 8 --storage local-lvm --template-vmid 9001,9002 --bridge vmbr1`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			commands, err := setup.Commands()
			if err != nil {
				return cli.Errorf(cli.Usage, "%w", err)
			}
			_, err = io.WriteString(cmd.OutOrStdout(), commands)
			return err
		},
	}
	flags := onProxmox.Flags()
	flags.SortFlags = false
	flags.IntVar(&setup.Version, "pve-version", 0, "major version of Proxmox VE, 8 or 9 (required)")
	flags.StringVar(&setup.TokenID, "proxmox-token-id", "drover@pve!provider", "token to make, as user@realm!name")
	flags.StringVar(&setup.Pool, "proxmox-pool", "drover", "resource pool to make for the VMs")
	flags.IntSliceVar(&setup.Templates, "template-vmid", []int{9000}, "templates to put in the pool")
	flags.StringSliceVar(&setup.Storages, "storage", []string{"local-lvm"}, "storages that will hold the VMs' disks")
	flags.StringSliceVar(&setup.Bridges, "bridge", []string{"vmbr0"}, "bridges of the templates' NICs; ZONE/VNET for SDN")
	flags.BoolVar(&setup.AuditNodes, "audit-nodes", false, "also grant Sys.Audit on /nodes, with which drover doctor compares quota with memory")

	cmd := &cobra.Command{Use: "setup", Short: "Print the commands that prepare a backend", Example: onProxmox.Example}
	cmd.AddCommand(onProxmox)
	return cmd
}
