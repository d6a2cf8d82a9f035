package agent

import (
	"drover/api/host"
)

// Power starts, stops or reboots a VM. Asking for what is already so, or under way, is no error.
func (a *Agent) Power(ref host.Ref, action host.PowerAction, force bool) (host.VM, error) {
	return a.VMs.change(ref, func(r *record[vmSpec]) error {
		switch {
		case !r.Built || r.State == host.Deleting, action == host.Reboot && (r.Spec.Off || r.moving()):
			return conflict("vm %q cannot %s while %s", r.Name, action, r.State)
		case action == host.Start && !r.Spec.Off && r.State != host.Failed, action == host.Stop && r.State == host.Stopped:
			return nil
		case action == host.Start && r.State == host.Stopping:
			return conflict("vm %q cannot start until it has stopped", r.Name)
		case action == host.Start:
			r.State, r.Error, r.Spec.Off = host.Starting, "", false
			return a.checkRoom(r.Name, r.Spec)
		}
		if r.State == host.Stopping && !r.Spec.Off {
			a.VMs.kick(r.Name) // or its worker would go on with the reboot
		}
		r.State, r.Error, r.Spec.Off, r.Force = host.Stopping, "", action == host.Stop, force
		return nil
	})
}

// DestroyVM deletes a VM from any state, without waiting for its guest.
func (a *Agent) DestroyVM(ref host.Ref) (host.VM, error) {
	return a.VMs.change(ref, func(r *record[vmSpec]) error {
		r.State, r.Error, r.Force = host.Deleting, "", true
		return nil
	})
}
