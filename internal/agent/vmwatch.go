package agent

import (
	"context"
	"fmt"
	"time"

	"drover/api/host"
	"drover/internal/host/qemu"
	"drover/internal/wait"
)

// watchPause keeps a VM that crashes at once from being restarted in a tight loop.
const watchPause = time.Second

func (d *vmDriver) Inspect(ctx context.Context, r *record[vmSpec]) (found findings) {
	guest, err := d.guestOf(r)
	if err != nil {
		return findings{problems: []string{err.Error()}}
	}
	s := d.lockSite(r.Spec.VPC)
	for _, port := range portsOf(r) {
		found.problems = append(found.problems, d.network.CheckPort(s.links, port)...)
	}
	found.problems = append(found.problems, d.services.CheckGuest(ctx, s.served, guest)...)
	s.Unlock()
	if r.Spec.Off {
		return found
	}

	machine := d.machine(r)
	switch status, err := machine.Status(ctx); {
	case err != nil:
		found.outage = err.Error()
	case status == qemu.Off:
		found.outage = fmt.Sprintf("qemu not responding on %s: its process has ended", machine.QMPPath())
		found.restartable = true
	case status == qemu.Paused:
		found.outage = "qemu has paused the guest; the host's disk may be full or failing"
	case status == qemu.Running:
		for _, i := range d.unplugged(r) {
			found.problems = append(found.problems, fmt.Sprintf("interface %s is not held by qemu (in netns %s)", portsOf(r)[i].Tap(), r.Spec.VPC))
		}
	}
	if found.outage != "" {
		found.problems = append(found.problems, found.outage)
	}
	return found
}

// watch notices at once when a VM's QEMU stops running its guest, for as long as the VM exists.
func (a *Agent) watch(r *record[vmSpec]) {
	if _, watching := a.watched.LoadOrStore(r.ID, true); watching {
		return
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.spawn(func() {
		defer a.watched.Delete(r.ID)
		ctx, ref := a.running, r.status().Ref()
		isRunning := func(r *record[vmSpec]) bool { return r.State == host.Running }
		for {
			if _, gone := a.VMs.await(ctx, ref, isRunning); gone != nil || ctx.Err() != nil {
				return
			}
			began := time.Now()
			if status, _ := a.machine(r).Wait(ctx); ctx.Err() == nil { // what went wrong shows on inspection
				a.left(ctx, r, status)
			}
			_ = wait.Sleep(ctx, watchPause-time.Since(began)) // the loop ends if ctx has
		}
	})
}

// left reacts to a QEMU that is no longer running its guest, unless that was asked for.
func (a *Agent) left(ctx context.Context, r *record[vmSpec], status qemu.Status) {
	if status != qemu.PoweredDown {
		if repair := a.VMs.examine(ctx, r.Name); repair != nil {
			repair()
		}
		return
	}
	// An error here means that the VM is gone, or will be seen again in a moment.
	_, _ = a.VMs.change(r.status().Ref(), func(r *record[vmSpec]) error {
		if r.State == host.Running {
			a.log.Info("the guest powered itself off", "kind", "vm", "name", r.Name)
			r.State, r.Spec.Off = host.Stopping, true
		}
		return nil
	})
}
