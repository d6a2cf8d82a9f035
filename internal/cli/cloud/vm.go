package cloud

import (
	"context"
	"encoding/base64"
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"drover/api/host"
	"drover/internal/cli/ui"
)

// maxInputBytes is the most that an agent takes as user-data.
const maxInputBytes = 1 << 20

type vmKind = kind[host.VMRequest, host.VM]

var vms = &vmKind{
	name: "vm", noun: "a VM", short: "Manage an agent's VMs, and work in them", collection: (*host.Client).VMs,
	columns: []string{"IP", "SUBNET", "CPUS", "MEMORY"},
	row: func(vm host.VM) []string {
		var ips, networks []string
		for _, nic := range vm.Interfaces {
			ips, networks = append(ips, nic.IP), append(networks, nic.Subnet)
		}
		return []string{strings.Join(ips, ","), strings.Join(networks, ","), strconv.Itoa(vm.CPUs), fmt.Sprint(vm.Memory, " MiB")}
	},
	example: "web --subnet sn-web --image debian --memory 1024 --ssh-key-file ~/.ssh/id_ed25519.pub",
	flags:   vmFlags,
	loss:    " and the disks made for it",
	destroy: (*host.Client).DestroyVM,
	verbs: func(s *session, k *vmKind) []*cobra.Command {
		return []*cobra.Command{
			power(s, k, host.Start, host.Running, "Power a VM on"),
			power(s, k, host.Stop, host.Stopped, "Shut a VM down, keeping its disks and addresses"),
			power(s, k, host.Reboot, host.Running, "Shut a VM down and start it again"),
			execCommand(s, k), logsCommand(s, k), consoleCommand(s, k),
		}
	},
	settle:     settleVM,
	changeable: []string{"labels", "security_groups"},
	change:     changeVM,
}

func vmFlags(cmd *cobra.Command) func(string) (host.VMRequest, error) {
	var (
		r                        host.VMRequest
		nic                      = host.Interface{Primary: true}
		disk                     = host.Disk{Dev: "vda"}
		userDataFile, sshKeyFile string
		warm                     bool
	)
	flags := cmd.Flags()
	shapeFlags(cmd, &r.CPUs, &r.Memory, &r.UEFI)
	flags.StringVar(&nic.Subnet, "subnet", "", "its subnet; for several interfaces or disks, use drover apply")
	flags.StringVar(&nic.IP, "ip", "", "its address (default: allocated)")
	flags.StringSliceVar(&nic.SecurityGroups, "security-group", nil, "groups that limit its connections")
	flags.StringVar(&disk.Image, "image", "", "boot a copy-on-write disk of this image")
	flags.StringVar(&disk.Path, "disk", "", "boot this file on the host, which outlives the VM")
	flags.IntVar(&disk.SizeGiB, "disk-gib", 0, "size of the disk (default: the image's)")
	flags.StringVar(&userDataFile, "user-data-file", "", "file with cloud-init's user-data, or - for standard input")
	flags.StringVar(&sshKeyFile, "ssh-key-file", "", "file with one public key")
	flags.StringToStringVar(&r.Labels, "label", nil, "your own notes, as key=value")
	flags.BoolVar(&warm, "warm", false, "wait for a warm image that is being made; --warm=false boots cold (default: use one that is ready)")
	ui.Require(cmd, "subnet")
	cmd.MarkFlagsOneRequired("image", "disk", "disk-gib")
	return func(name string) (host.VMRequest, error) {
		r.Name, r.Interfaces, r.Storage = name, []host.Interface{nic}, []host.Disk{disk}
		if flags.Changed("warm") {
			r.Warm = &warm
		}
		if sshKeyFile != "" {
			key, err := ui.ReadFile(cmd, sshKeyFile, maxInputBytes)
			if err != nil {
				return r, err
			}
			r.Metadata.SSHKey = string(key)
		}
		if userDataFile == "" {
			return r, nil
		}
		userData, err := ui.ReadFile(cmd, userDataFile, maxInputBytes)
		r.Metadata.UserData = new(base64.StdEncoding.EncodeToString(userData))
		return r, err
	}
}

func settleVM(r *host.VMRequest) {
	if len(r.Interfaces) == 1 {
		r.Interfaces[0].Primary = true
	}
	// Both #cloud-config and #!/bin/sh begin with what base64 cannot.
	if text := r.Metadata.UserData; text != nil && strings.HasPrefix(*text, "#") {
		*text = base64.StdEncoding.EncodeToString([]byte(*text))
	}
}

func changeVM(ctx context.Context, client *host.Client, live host.VM, wanted document) error {
	request, err := convert[host.VMRequest](wanted)
	if err != nil {
		return err
	}
	change := host.VMChange{SecurityGroups: map[string][]string{}}
	if request.Labels != nil {
		change.Labels = &request.Labels
	}
	for i, nic := range request.Interfaces {
		if nic.SecurityGroups != nil {
			change.SecurityGroups[live.Interfaces[i].IP] = nic.SecurityGroups
		}
	}
	_, err = client.ChangeVM(ctx, live.Ref(), change)
	return err
}

func power(s *session, k *vmKind, action host.PowerAction, want host.State, short string) *cobra.Command {
	var (
		waiter  ui.Waiter
		consent ui.Consent
		force   bool
	)
	cmd := &cobra.Command{
		Use: string(action) + " NAME", Short: short, Example: k.exampleOf(string(action)),
		Args: cobra.ExactArgs(1), ValidArgsFunction: k.names(s),
		RunE: s.connected(func(cmd *cobra.Command, args []string) error {
			vm, err := k.find(s, cmd, args[0])
			if err == nil && force {
				err = consent.Ask(cmd, "cut the power of vm %s on %s", vm.Name, s.client.URL)
			}
			if err != nil {
				return err
			}
			if vm, err = s.client.Power(cmd.Context(), vm.Ref(), action, force); err != nil {
				return err
			}
			return k.finish(s, cmd, &waiter, vm, want)
		}),
	}
	waiter.Register(cmd)
	if action != host.Start {
		cmd.Flags().BoolVar(&force, "force", false, "cut the power at once, losing what the guest has not written")
		consent.Register(cmd)
	}
	return cmd
}
