package node

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"time"

	"drover/internal/provider"
)

const (
	maxUploads     = 3
	discardTimeout = 10 * time.Second
)

// Configure runs the operation's blob in the guest, once, and waits until the node is ready and schedulable.
func (c Config) Configure(ctx context.Context, guest Guest, op *provider.Operation) error {
	if !op.Progress.HookDone {
		if err := c.bootstrap(ctx, guest, op); err != nil {
			return fmt.Errorf("run bootstrap on guest %s: %w", guest, err)
		}
	}
	if err := c.awaitReady(ctx, guest, op); err != nil {
		return fmt.Errorf("wait for node on guest %s to be ready: %w", guest, err)
	}
	return nil
}

func (c Config) bootstrap(ctx context.Context, guest Guest, op *provider.Operation) error {
	if len(op.Blob) > provider.MaxBlobBytes {
		return fmt.Errorf("the blob has %d bytes, and the limit is %d", len(op.Blob), provider.MaxBlobBytes)
	}
	if err := c.runHook(ctx, guest, op); err != nil {
		return err
	}
	progress := op.Progress
	progress.HookDone = true
	if err := op.Save(progress); err != nil {
		return fmt.Errorf("record the hook's success: %w", err)
	}
	return nil
}

func (c Config) runHook(ctx context.Context, guest Guest, op *provider.Operation) error {
	content := op.Blob
	if c.BootstrapEncoding == EncodingBase64 {
		content = base64.StdEncoding.AppendEncode(nil, content)
	}
	sum := fmt.Sprintf("%x", sha256.Sum256(content))
	for uploads := 0; ; uploads++ {
		// With a boot on record the hook may have started, and the guest is asked about that first.
		if op.Progress.Boot != "" {
			args := append([]string{op.ID, op.Progress.Boot, sum, c.BootstrapPath}, c.BootstrapExec...)
			err := hookScript.await(ctx, guest, op.Blob, args...)
			if !errors.Is(err, errMissing) || uploads == maxUploads {
				return err
			}
		}
		if err := stage(ctx, guest, op, content); err != nil {
			discard(ctx, guest, op)
			return err
		}
	}
}

// stage uploads the content in parts, then records in which boot the hook may start.
func stage(ctx context.Context, guest Guest, op *provider.Operation, content []byte) error {
	text := base64.StdEncoding.EncodeToString(content)
	var boot string
	for start := 0; start == 0 || start < len(text); start += MaxStdin {
		part, name := text[start:min(start+MaxStdin, len(text))], fmt.Sprintf("%04d", start/MaxStdin)
		var err error
		if boot, err = stageScript.output(ctx, guest, part, op.ID, name); err != nil {
			return fmt.Errorf("upload the blob: %w", err)
		}
	}
	if boot == "" {
		return errors.New("the guest has no boot id in /proc/sys/kernel/random/boot_id")
	}
	// A boot on record is never replaced: a call whose reply was lost may have started the hook in it.
	if op.Progress.Boot != "" {
		return nil
	}
	progress := op.Progress
	progress.Boot = boot
	if err := op.Save(progress); err != nil {
		return fmt.Errorf("record the start of the hook: %w", err)
	}
	return nil
}

// discard removes an upload that will not run. If it cannot, the parts stay root's alone until a reboot.
func discard(ctx context.Context, guest Guest, op *provider.Operation) {
	if ctx.Err() != nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, discardTimeout)
	defer cancel()
	_, _ = discardScript.run(ctx, guest, "", op.ID)
}

func (c Config) awaitReady(ctx context.Context, guest Guest, op *provider.Operation) error {
	var last error
	for pause := newPause(); ; {
		result, err := readyScript.run(ctx, guest, "", c.kubeArgs(op, c.ReadyCommand)...)
		if err != nil {
			return gaveUp(err, last)
		}
		if result.ExitCode == 0 {
			return nil
		}
		last = exitError(result.ExitCode, result.Stderr, op.Blob)
		if err := pause.Sleep(ctx); err != nil {
			return gaveUp(err, last)
		}
	}
}

// kubeArgs are the arguments that kube.sh takes, followed by the script's own.
func (c Config) kubeArgs(op *provider.Operation, own ...string) []string {
	return append([]string{op.ID, c.Kubeconfig, c.NodeNameCommand, op.VM.MachineID, op.Cluster, graceSeconds(op.Grace)}, own...)
}
