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
	unplugRequests  = 12
	requestInterval = 5 * time.Second
	lookInterval    = 100 * time.Millisecond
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
	return vm.withControl(ctx, func(q *qmp) error { return q.plug(index, nic) })
}

func (q *qmp) plug(index int, nic NIC) error {
	if err := q.call("getfd", arguments{"fdname": tapID(index)}, nil, nic.Tap); err != nil {
		return err
	}
	if err := q.call("netdev_add", arguments{"type": "tap", "id": tapID(index), "fd": tapID(index)}, nil); err != nil {
		return err
	}
	return q.call("device_add", nicDevice(index, nic), nil)
}

// unplug repeats its request, since a guest that is still booting misses it. It does so rarely: a slow guest
// queues the requests, and one that is left over would eject the next NIC in that slot.
func (vm *VM) unplug(ctx context.Context, id string) error {
	for request := range unplugRequests {
		err := vm.run(ctx, "device_del", arguments{"id": id})
		// Some versions refuse while an earlier request is pending.
		if _, refused := errors.AsType[*refusal](err); err != nil && !refused {
			return err
		}
		gone, err := vm.awaitUnplugged(ctx, id)
		switch {
		case err != nil || gone && request == 0:
			return err
		case gone:
			return wait.Sleep(ctx, requestInterval) // for the guest to work off the other requests
		}
	}
	return fmt.Errorf("the guest did not release %s in %s; stop and start the VM", id, unplugRequests*requestInterval)
}

func (vm *VM) awaitUnplugged(ctx context.Context, id string) (gone bool, err error) {
	for deadline := time.Now().Add(requestInterval); err == nil && time.Now().Before(deadline); {
		err = vm.run(ctx, "qom-list", arguments{"path": "/machine/peripheral/" + id})
		if notFound(err) {
			return true, nil
		}
		if err == nil {
			err = wait.Sleep(ctx, lookInterval)
		}
	}
	return false, err
}

func notFound(err error) bool {
	r, refused := errors.AsType[*refusal](err)
	return refused && r.Class == "DeviceNotFound"
}
