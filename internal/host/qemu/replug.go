//go:build linux

package qemu

import (
	"context"
	"errors"
	"fmt"
	"time"

	"drover/internal/wait"
)

const (
	unplugPatience = time.Minute
	unplugInterval = 250 * time.Millisecond
)

// Replug gives a running guest a new tap. QEMU cannot change the tap under a NIC, so the guest
// sees its NIC unplugged and plugged in again, and must support PCI hot-plug. It is safe to repeat.
func (vm *VM) Replug(ctx context.Context, index int, nic NIC) error {
	if err := nic.validate(index); err != nil {
		return err
	}
	// First, because QEMU spins on a tap that was deleted.
	if err := vm.run(ctx, "netdev_del", arguments{"id": tapID(index)}); err != nil && !notFound(err) {
		return err
	}
	if err := vm.unplug(ctx, nicID(index)); err != nil {
		return err
	}
	return vm.withControl(ctx, func(q *qmp) error {
		if err := q.call("getfd", arguments{"fdname": tapID(index)}, nil, nic.Tap); err != nil {
			return err
		}
		if err := q.call("netdev_add", arguments{"type": "tap", "id": tapID(index), "fd": tapID(index)}, nil); err != nil {
			return err
		}
		return q.call("device_add", nicDevice(index, nic), nil)
	})
}

// unplug asks until the device is gone, since a guest that is still booting misses the request.
func (vm *VM) unplug(ctx context.Context, id string) error {
	for deadline := time.Now().Add(unplugPatience); time.Now().Before(deadline); {
		err := vm.run(ctx, "device_del", arguments{"id": id})
		if notFound(err) {
			return nil
		}
		// Some versions refuse while an earlier request is pending.
		if _, refused := errors.AsType[*refusal](err); err != nil && !refused {
			return err
		}
		if err := wait.Sleep(ctx, unplugInterval); err != nil {
			return err
		}
	}
	return fmt.Errorf("the guest did not release %s in %s; stop and start the VM", id, unplugPatience)
}

func notFound(err error) bool {
	r, refused := errors.AsType[*refusal](err)
	return refused && r.Class == "DeviceNotFound"
}
