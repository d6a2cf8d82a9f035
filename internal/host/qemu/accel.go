//go:build linux

package qemu

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"regexp"

	"golang.org/x/sys/unix"
)

const (
	accelKVM = "kvm"
	accelTCG = "tcg"

	kvmDevice   = "/dev/kvm"
	kvmCreateVM = 0xae01
)

var virtualizationFlag = regexp.MustCompile(`(?m)^flags\s*:.* (vmx|svm)( |$)`)

func chooseAccel(ctx context.Context, wanted string, log *slog.Logger, probe func() error) (string, error) {
	switch wanted {
	case accelTCG:
		return accelTCG, nil
	case accelKVM:
		if err := probe(); err != nil {
			return "", fmt.Errorf("qemu.accel is kvm, but KVM does not work here (auto or tcg would emulate): %w", err)
		}
		return accelKVM, nil
	case "auto", "":
		if err := probe(); err != nil {
			log.WarnContext(ctx, "KVM does not work here: VMs use emulation (tcg), which is many times slower", "error", err)
			return accelTCG, nil
		}
		return accelKVM, nil
	}
	return "", fmt.Errorf("qemu.accel is %q, and must be auto, kvm or tcg", wanted)
}

// probeKVM asks the processor first: some virtual hosts have a /dev/kvm under which ordinary guests hang.
func probeKVM() error {
	cpus, err := os.ReadFile("/proc/cpuinfo")
	if err != nil {
		return err
	}
	if !virtualizationFlag.Match(cpus) {
		return errors.New("the processor offers neither vmx nor svm; enable virtualization in the firmware, or nesting in the hypervisor")
	}
	kvm, err := os.OpenFile(kvmDevice, os.O_RDWR, 0)
	if err != nil {
		return fmt.Errorf("%w; load kvm_intel or kvm_amd", err)
	}
	defer kvm.Close()
	for {
		vm, err := unix.IoctlRetInt(int(kvm.Fd()), kvmCreateVM)
		if err == nil {
			return unix.Close(vm)
		} else if !errors.Is(err, unix.EINTR) {
			return fmt.Errorf("create a VM through %s: %w", kvmDevice, err)
		}
	}
}
