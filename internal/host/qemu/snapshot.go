//go:build linux

package qemu

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"regexp"
	"time"

	"golang.org/x/sync/errgroup"

	"drover/internal/wait"
)

const (
	// maxDeviceBytes is ample for the registers, video memory and firmware.
	maxDeviceBytes = 64 << 20
	streamName     = "stream"
)

var processorLines = regexp.MustCompile(`(?m)^(model name|flags)\s*:.*`)

// Snapshot is a guest as Save left it.
type Snapshot struct {
	// Memory is mapped copy-on-write. QEMU opens it for writing all the same, so seal one that VMs share.
	Memory  *os.File
	Devices []byte
}

// Platform is what a Snapshot depends on. One saved on another platform must not be restored.
type Platform struct {
	QEMU  string `json:"qemu"`
	Accel string `json:"accel"`
	// Processor matters under KVM only.
	Processor string `json:"processor,omitempty"`
}

// Platform knows QEMU by its file, which also tells apart two builds of one version.
func (h *Host) Platform() (Platform, error) {
	path, err := exec.LookPath(program)
	if err != nil {
		return Platform{}, err
	}
	stat, err := os.Stat(path)
	if err != nil {
		return Platform{}, err
	}
	p := Platform{QEMU: fmt.Sprintf("%d bytes, dated %s", stat.Size(), stat.ModTime().UTC().Format(time.RFC3339)), Accel: h.accel}
	if h.accel == accelKVM {
		var cpus []byte
		cpus, err = os.ReadFile("/proc/cpuinfo")
		p.Processor = fmt.Sprintf("%s", processorLines.FindAll(cpus, 2))
	}
	return p, err
}

// Accepts says why a Snapshot from another platform is of no use on this one.
func (p Platform) Accepts(saved Platform) error {
	switch {
	case saved.QEMU != p.QEMU:
		return fmt.Errorf("it was saved by another QEMU (%s; now %s)", saved.QEMU, p.QEMU)
	case saved.Accel != p.Accel:
		return fmt.Errorf("it was saved under %s, and VMs now run under %s", saved.Accel, p.Accel)
	case saved.Processor != p.Processor:
		return errors.New("it was saved on a processor with other features")
	}
	return nil
}

// Save ends a VM that was started with a Spec.Memory and no NICs, and returns the state of its devices.
// That file and the disks then hold the rest of the guest.
func (vm *VM) Save(ctx context.Context) (devices []byte, err error) {
	p, err := vm.process()
	if err != nil {
		return nil, err
	}
	from, to, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	var reading errgroup.Group
	reading.Go(func() (err error) {
		defer from.Close()
		devices, err = io.ReadAll(io.LimitReader(from, maxDeviceBytes))
		return err
	})
	err = vm.talk(ctx, p, vm.control, vm.controlPath(), startTimeout, func(q *qmp) error {
		if err := q.call("stop", nil, nil); err != nil {
			return err
		}
		return q.migrate(ctx, "migrate", to)
	})
	// Reading ends once QEMU, too, has let go of the pipe.
	err = errors.Join(err, to.Close())
	if killed := vm.Kill(context.WithoutCancel(ctx)); killed != nil {
		return nil, errors.Join(err, killed)
	}
	err = errors.Join(err, reading.Wait())
	return devices, err
}

// Restore starts a VM that is Off from a Snapshot, and then plugs in its NICs. The Spec must have the shape that was
// saved, and copies of its disks. After a failure, Kill the VM.
func (vm *VM) Restore(ctx context.Context, spec Spec, snapshot Snapshot) error {
	if err := errors.Join(vm.checkNames(), spec.validate()); err != nil {
		return err
	}
	nics := spec.NICs
	spec.NICs, spec.Memory, spec.incoming = nil, snapshot.Memory, true
	from, to, err := os.Pipe()
	if err != nil {
		return err
	}
	defer from.Close()
	go func() {
		defer to.Close()
		_, _ = to.Write(snapshot.Devices) // QEMU reports a short stream
	}()
	return vm.starting.do(ctx, func() error {
		p, err := vm.launch(spec)
		if err != nil {
			return err
		}
		err = vm.talk(ctx, p, vm.control, vm.controlPath(), startTimeout, func(q *qmp) error {
			if err := q.migrate(ctx, "migrate-incoming", from); err != nil {
				return err
			}
			if err := q.call("cont", nil, nil); err != nil {
				return err
			}
			for index, nic := range nics {
				if err := q.plug(index, nic); err != nil {
					return err
				}
			}
			return nil
		})
		if errors.Is(err, ErrOff) {
			return fmt.Errorf("qemu failed to restore the guest: %s", vm.lastWords())
		}
		return err
	})
}

// GrowDisk enlarges a disk under the running guest, and tells the guest so.
func (vm *VM) GrowDisk(ctx context.Context, dev string, sizeBytes int64) error {
	return vm.run(ctx, "block_resize", arguments{"node-name": nodeName(dev, 0), "size": sizeBytes})
}

// migrate sends or receives everything but the guest's memory, and waits until that is done.
func (q *qmp) migrate(ctx context.Context, command string, stream *os.File) error {
	withoutMemory := arguments{"capabilities": []arguments{{"capability": "x-ignore-shared", "state": true}}}
	if err := q.call("migrate-set-capabilities", withoutMemory, nil); err != nil {
		return err
	}
	if err := q.call("getfd", arguments{"fdname": streamName}, nil, stream); err != nil {
		return err
	}
	if err := q.call(command, arguments{"uri": "fd:" + streamName}, nil); err != nil {
		return err
	}
	for pause := (wait.Backoff{Min: 2 * time.Millisecond, Max: 20 * time.Millisecond}); ; {
		var progress struct {
			Status string `json:"status"`
			Cause  string `json:"error-desc"`
		}
		if err := q.call("query-migrate", nil, &progress); err != nil || progress.Status == "completed" {
			return err
		}
		if progress.Status == "failed" {
			return &refusal{Description: command + " failed: " + progress.Cause}
		}
		if err := pause.Sleep(ctx); err != nil {
			return err
		}
	}
}
