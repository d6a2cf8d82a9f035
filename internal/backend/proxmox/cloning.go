package proxmox

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"drover/internal/backend"
	"drover/internal/provider"
	"drover/internal/pve"
)

// Progress.Task holds the UPID of the latest clone, nothing if that is not known, or one of these.
const (
	// taskCloned says that the VM has been seen, complete and ours.
	taskCloned = "cloned"
	// taskDestroying says that the VM was ours and stopped, and that its destroy may have been sent.
	taskDestroying = "destroying"
)

var cleanUpFailure = regexp.MustCompile(`timeout|timed out|error`)

// outcome is what became of a VMID once no clone of ours is working on it.
type outcome int

const (
	vacant outcome = iota
	// lost means that somebody else has the VMID.
	lost
	cloned
	// broken means that the VM is ours, but cannot be trusted to have its disks.
	broken
)

// cloning is one operation's pursuit of a VM, through failed attempts and restarts.
type cloning struct {
	*Backend
	op *provider.Operation
	// vm is nil until a VMID is reserved.
	vm *vm
	// untracked says that a clone may have begun whose task is not known.
	untracked bool
	// undoing says that the operation wants the VM gone.
	undoing bool
	// failure is how the latest clone failed, and seen is the VM's configuration once one has succeeded.
	failure error
	seen    pve.VMConfig
}

func (b *Backend) resumeCloning(op *provider.Operation) (*cloning, error) {
	c := &cloning{Backend: b, op: op}
	if op.Progress.Ref == "" {
		return c, nil
	}
	owner := op.VM
	owner.Ref = op.Progress.Ref
	var err error
	if c.vm, err = b.handle(owner); err != nil {
		return nil, err
	}
	b.vmids.hold(c.vm.at.ID)
	// Even a saved task may be only the later of two, the first having lost its reply.
	c.untracked = true
	return c, nil
}

func (c *cloning) release() {
	if c.vm != nil {
		c.vmids.release(c.vm.at.ID)
	}
	c.vm, c.untracked = nil, false
}

func (c *cloning) save(task string) error {
	return save(c.op, provider.Progress{Ref: c.vm.at.String(), Task: task})
}

func save(op *provider.Operation, progress provider.Progress) error {
	if op.Progress == progress {
		return nil
	}
	if err := op.Save(progress); err != nil {
		return backend.Final(fmt.Errorf("save progress: %w", err))
	}
	return nil
}

// settle waits until no clone of ours is working on the VMID, and says what is there.
func (c *cloning) settle(ctx context.Context) (result outcome, err error) {
	succeeded := false
	switch task := c.op.Progress.Task; task {
	case taskDestroying:
		return broken, nil
	case taskCloned:
		c.seen, err = c.vm.look(ctx)
		return cloned, err
	case "":
	default:
		err := c.await(ctx, pve.UPID(task))
		if _, failed := errors.AsType[*pve.TaskError](err); err != nil && !failed && !isForgotten(err) {
			return 0, err
		}
		succeeded, c.failure = err == nil, err
	}

	c.seen, err = c.vm.look(ctx)
	unfinished := c.isUnfinished(err)
	// A clone's first moments leave no trace, and its last ones leave it unlocked on the template's node.
	if c.untracked && !succeeded && (unfinished || errors.Is(err, errVacant) || err == nil) {
		if err := c.awaitUntracked(ctx); err != nil && (unfinished || !pve.IsNodeDown(err)) {
			return 0, err
		}
		if c.seen, err = c.vm.look(ctx); c.isUnfinished(err) && !unfinished {
			return 0, passing{fmt.Errorf("a clone may just have begun on VMID %d", c.vm.at.ID)}
		}
	}
	if result, err = c.judge(succeeded, err); err == nil && result != cloned {
		c.warnOfFailedClone()
	}
	return result, err
}

// isUnfinished says that a look may have met a clone at work.
func (c *cloning) isUnfinished(sight error) bool {
	return errors.Is(sight, errHidden) || errors.Is(sight, errUndecided) || sight == nil && c.seen.Lock == "clone"
}

// warnOfFailedClone is needed because a clone that fails goes on if it cannot free the disks that it has made.
func (c *cloning) warnOfFailedClone() {
	failed, known := errors.AsType[*pve.TaskError](c.failure)
	complaint := func(line string) bool { return !strings.HasPrefix(line, "TASK ") && cleanUpFailure.MatchString(line) }
	switch {
	case known && len(failed.Log) == 0, isForgotten(c.failure), c.untracked && c.op.Progress.Task == "":
		c.vm.warnOfDisks("a clone may have failed, and its log is not known")
	case known && slices.ContainsFunc(failed.Log, complaint):
		c.vm.warnOfDisks("a clone failed, and so did its clean-up")
	}
}

// judge reads the result of a look that was taken with none of our clones at work on the VMID.
func (c *cloning) judge(succeeded bool, sight error) (outcome, error) {
	_, failed := errors.AsType[*pve.TaskError](c.failure)
	unclear := errors.Is(sight, errHidden) || errors.Is(sight, errUndecided)
	switch {
	case errors.Is(sight, errVacant):
		return vacant, nil
	case errors.Is(sight, errForeign):
		return lost, nil
	case succeeded || sight != nil && !unclear:
		return cloned, sight
	case sight == nil && c.seen.Lock == "clone":
		return 0, backend.Final(fmt.Errorf("a clone was cut short and left VM %d locked; %s", c.vm.at.ID, c.vm.rootRemedy()))
	case unclear && pve.IsWorkerLost(c.failure) && !c.undoing:
		// An undo does not wait for the VMID to be free: its next owner would look the same.
		return 0, backend.Final(fmt.Errorf("a clone was cut short, and may have left VM %d locked; %s", c.vm.at.ID, c.doubtfulRemedy()))
	case sight == nil && failed && !isCollision(c.failure):
		return broken, nil
	case sight == nil:
		return cloned, nil
	}
	if c.untracked || !isCollision(c.failure) {
		c.log.Warn("giving up a VMID that is either somebody else's or the remains of a failed clone",
			"machine", c.op.VM.MachineID, "vmid", c.vm.at.ID, "remedy", c.doubtfulRemedy())
	}
	return lost, nil
}

// doubtfulRemedy is for a VMID that may as well be somebody else's.
func (c *cloning) doubtfulRemedy() string {
	return fmt.Sprintf("if `qm config %d` names this machine or says 'qmclone temporary file', and %s", c.vm.at.ID, c.vm.rootRemedy())
}

// awaitUntracked waits for all the clones that the token has under way, since no task says which VMID it makes.
func (c *cloning) awaitUntracked(ctx context.Context) error {
	listing, err := c.list(ctx)
	if err != nil {
		return err
	}
	node := c.op.Zone
	if row, ok := listing.guests[templateFor(c.op.Type, c.op.Zone)]; ok {
		node = row.Node
	}
	tasks, err := c.api.RunningClones(ctx, node)
	if err != nil {
		return err
	}
	for _, task := range tasks {
		if _, err := c.awaitEnd(ctx, task); err != nil && !isForgotten(err) {
			return err
		}
	}
	return nil
}

// isCollision reports whether a clone failed because another had its VMID.
func isCollision(err error) bool {
	return !pve.Says(err, "clone failed: can't lock") &&
		pve.Says(err, "config file already exists", "failed: File exists", "/qemu-server/lock-")
}
