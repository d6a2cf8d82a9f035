package proxmox

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"drover/internal/backend"
	"drover/internal/provider"
	"drover/internal/pve"
)

// What a look at a VMID can find, other than our VM.
var (
	errVacant  = fmt.Errorf("%w: no guest has its VMID", backend.ErrGone)
	errForeign = fmt.Errorf("%w: its VMID belongs to another guest, which is left alone", backend.ErrGone)

	errHidden = errors.New("the VMID is in use, but the token cannot see by what: " +
		"if it is this machine's VM, put it back in the pool or grant VM.Audit on it")
	// A VM has no description in the first moments of its clone and the last of its destroy.
	errUndecided = errors.New("the VMID is being cloned or destroyed, and does not say whose it is")
	errUnmarked  = errors.New("the VM has this machine's tag, but no marker in its description")
)

// vm is one operation's hold on a machine's VM. It follows the VM from node to node.
type vm struct {
	*Backend
	owner provider.VM
	at    pve.VM
	// disksAccounted says that the disks which the latest destroy or failed clone may have left have been reported.
	disksAccounted bool
}

func (b *Backend) handle(owner provider.VM) (*vm, error) {
	at, err := pve.ParseVM(owner.Ref)
	if err != nil {
		return nil, fmt.Errorf("machine %s: %w", owner.MachineID, err)
	}
	return &vm{Backend: b, owner: owner, at: at}, nil
}

// do retries a step, each time on a VM that has just proved to be ours.
func (v *vm) do(ctx context.Context, verb string, step func(pve.VMConfig) error) error {
	return v.retry(ctx, fmt.Sprintf("%s VM %s", verb, v.at), func() error {
		config, err := v.look(ctx)
		if err != nil {
			return err
		}
		return step(config)
	})
}

// look returns the live configuration if, and only if, the VM is ours.
func (v *vm) look(ctx context.Context) (pve.VMConfig, error) {
	config, err := v.api.Config(ctx, v.at)
	if err != nil && !isFinal(err) && ctx.Err() == nil {
		config, err = v.search(ctx, err)
	}
	if err != nil {
		return config, err
	}
	return config, v.verify(config)
}

func (v *vm) verify(config pve.VMConfig) error {
	marker := parseMarker(config.Description)
	switch {
	case marker.belongsTo(v.owner, v.at.ID) && config.Template:
		return backend.Final(errors.New("the VM has been turned into a template, and is left alone"))
	case marker.belongsTo(v.owner, v.at.ID):
		return nil
	case marker.machineID != "":
		return backend.Final(errForeign)
	case config.Lock == "clone" || config.Lock == "destroyed":
		return passing{fmt.Errorf("%w (lock: %s); %s", errUndecided, config.Lock, v.rootRemedy())}
	case slices.Contains(config.Tags, machineTag(v.owner.MachineID)):
		return backend.Final(fmt.Errorf("%w: destroy it by hand, or restore the line %q", errUnmarked, ownerText(v.owner)))
	}
	return backend.Final(errForeign)
}

// search finds out why a node would not show the VM. The refusal reads the same for one that moved, one that was
// destroyed and, to a token scoped to a pool, one that merely left the pool.
func (v *vm) search(ctx context.Context, refusal error) (pve.VMConfig, error) {
	var none pve.VMConfig
	if err := v.checkOccupied(ctx); err != nil {
		return none, err
	}
	listing, err := v.list(ctx)
	if err != nil {
		return none, err
	}
	row, visible := listing.guests[v.at.ID]
	switch {
	case !visible:
		return none, errHidden
	case row.Type != "qemu":
		return none, backend.Final(errForeign)
	case row.Node == v.at.Node && pve.IsUnanswered(refusal):
		return none, refusal
	}
	v.at.Node = row.Node
	return v.api.Config(ctx, v.at)
}

// checkOccupied returns errVacant if no guest at all has the VMID.
func (v *vm) checkOccupied(ctx context.Context) error {
	free, err := v.api.IsFree(ctx, v.at.ID)
	if err != nil || !free {
		return err
	}
	nodes, err := v.api.Nodes(ctx)
	if err != nil {
		return err
	}
	if !newListing(nodes).nodes.vouchesFor(v.at.Node) {
		v.api.Distrust()
		return passing{fmt.Errorf("the answering node is cut off from %s and from most of the cluster", v.at.Node)}
	}
	return backend.Final(errVacant)
}

// rootRemedy is for the lock of a task that died, which no API token may clear.
func (v *vm) rootRemedy() string {
	// A disk that was being copied is not in the configuration yet.
	return fmt.Sprintf("if no task is working on it, root on its node can remove it with: qm unlock %d && qm destroy %[1]d --purge"+
		" --destroy-unreferenced-disks 1", v.at.ID)
}

// warnOfDisks is for a task that may have left disks. With their VM gone, a token scoped to a pool cannot list them.
func (v *vm) warnOfDisks(cause string) {
	if !v.disksAccounted {
		v.disksAccounted = true
		v.log.Warn("disks may be left without a VM", "machine", v.owner.MachineID, "vmid", v.at.ID, "cause", cause, "remedy",
			fmt.Sprintf("as root on %s: pvesm free each volume in `pvesm list STORAGE --vmid %d` that no guest uses", v.at.Node, v.at.ID))
	}
}

// mark records in the description whether the VM serves a cluster.
func (v *vm) mark(ctx context.Context, use backend.Use) error {
	return v.do(ctx, "mark", func(config pve.VMConfig) error {
		marker := parseMarker(config.Description)
		if marker.format > recordFormat {
			return backend.Final(fmt.Errorf("its description has format %d, from a newer Drover; this one writes format %d", marker.format, recordFormat))
		}
		marker.vmid, marker.Use = v.at.ID, use
		description := marker.writeInto(config.Description)
		if strings.TrimSpace(description) == strings.TrimSpace(config.Description) {
			return nil
		}
		return v.api.SetConfig(ctx, v.at, pve.ConfigChange{Digest: config.Digest, Description: description})
	})
}

func (v *vm) start(ctx context.Context) error {
	power, err := v.api.Power(ctx, v.at)
	switch {
	case err != nil:
		return err
	case power.Stopped():
		return v.switchPower(ctx, v.api.Start, false)
	case power.QMPStatus != "" && power.QMPStatus != "running":
		return passing{fmt.Errorf("QEMU's state is %q; a paused VM needs: qm resume %d", power.QMPStatus, v.at.ID)}
	}
	return nil
}

// switchPower runs a start or a stop, and returns once it has taken effect.
func (v *vm) switchPower(ctx context.Context, request func(context.Context, pve.VM) (pve.UPID, error), wantStopped bool) error {
	task, err := request(ctx, v.at)
	if err != nil {
		return err
	}
	err = v.await(ctx, task)
	if pve.Says(err, "already running") {
		return nil
	}
	if err != nil || !strings.HasPrefix(task.Type(), "ha") {
		return err
	}
	for pause := pollPause(); ; {
		if power, err := v.api.Power(ctx, v.at); err != nil || power.Stopped() == wantStopped {
			return err
		}
		if err := pause.Sleep(ctx); err != nil {
			return fmt.Errorf("wait for the HA manager to carry out %s: %w", task.Type(), err)
		}
	}
}
