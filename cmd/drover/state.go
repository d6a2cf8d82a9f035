package main

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"drover/internal/cli/remote"
	"drover/internal/provider"
	"drover/internal/provider/capture"
	"drover/internal/store"
)

func newStateCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "state", Short: "Back up, restore and move a provider's state", Example: "  drover state backup provider.backup"}
	cmd.AddCommand(newBackupCommand(), newRestoreCommand(), newCopyCommand())
	return cmd
}

func newBackupCommand() *cobra.Command {
	var target remote.Provider
	cmd := &cobra.Command{
		Use:     "backup FILE",
		Short:   "Save the state of a running provider, be it Drover or BigFleet's own",
		Example: "  drover state backup provider.backup --addr provider1:9000",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			conn, err := target.Dial()
			if err != nil {
				return err
			}
			defer conn.Close()
			backup, err := capture.Backup(cmd.Context(), conn)
			if err != nil {
				return target.Explain(err)
			}
			return store.WriteBackup(args[0], backup)
		},
	}
	target.Register(cmd.Flags())
	return cmd
}

func newRestoreCommand() *cobra.Command {
	var access etcdFlags
	cmd := &cobra.Command{
		Use:     "restore FILE STATE",
		Short:   "Fill an empty state from a backup, or from the JSON state of BigFleet's provider",
		Example: "  drover state restore provider.backup /var/lib/drover/proxmox.db\n  drover state restore state.json etcd://etcd1:2379/drover",
		Args:    cobra.ExactArgs(2),
		RunE: func(cmd *cobra.Command, args []string) error {
			content, err := os.ReadFile(args[0])
			if err != nil {
				return err
			}
			backup, err := provider.ReadBackup(content)
			if err != nil {
				return fmt.Errorf("read %s: %w", args[0], err)
			}
			return access.fill(cmd.Context(), args[1], backup)
		},
	}
	access.register(cmd.Flags())
	return cmd
}

func newCopyCommand() *cobra.Command {
	var access etcdFlags
	cmd := &cobra.Command{
		Use:     "copy FROM TO",
		Short:   "Copy a stopped provider's state into an empty one, between files and etcd",
		Example: "  drover state copy /var/lib/drover/proxmox.db etcd://etcd1:2379,etcd2:2379,etcd3:2379/drover",
		Args:    cobra.ExactArgs(2),
		RunE: func(cmd *cobra.Command, args []string) error {
			if _, err := os.Stat(args[0]); err != nil && !isEtcd(args[0]) {
				return err
			}
			from, err := access.openIdle(cmd.Context(), args[0])
			if err != nil {
				return err
			}
			defer from.Close()
			if err := provider.CheckState(from); err != nil {
				return fmt.Errorf("read %s: %w", args[0], err)
			}
			return access.fill(cmd.Context(), args[1], from)
		},
	}
	access.register(cmd.Flags())
	return cmd
}

func (f *etcdFlags) fill(ctx context.Context, place string, from store.Store) error {
	to, err := f.openIdle(ctx, place)
	if err != nil {
		return err
	}
	if err := errors.Join(store.Copy(to, from), to.Close()); err != nil {
		return fmt.Errorf("write %s: %w", place, err)
	}
	return nil
}

// openIdle takes a state that no provider is using, and keeps providers off it until it is closed.
func (f *etcdFlags) openIdle(ctx context.Context, place string) (store.Store, error) {
	if !isEtcd(place) {
		state, err := store.OpenBolt(place)
		if err != nil {
			return nil, fmt.Errorf("open %s: %w", place, err)
		}
		return state, nil
	}
	cluster, err := f.cluster(place)
	if err != nil {
		return nil, err
	}
	return cluster.Lead(ctx, "", func(string) error { return fmt.Errorf("a provider is running on %s; stop them all first", place) })
}
