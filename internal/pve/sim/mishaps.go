package sim

import (
	"context"
	"maps"
	"math"
	"slices"
	"sync"
)

// mishaps is what has been made to go wrong.
type mishaps struct {
	injections   []*Injection
	noQuorum     bool
	defaultAgent Agent
	pauses       map[CloneStage]chan struct{}
	paused       map[*task]bool
	holds        map[*func()]bool // what undoes each hold and pause
}

func newMishaps() mishaps {
	return mishaps{pauses: map[CloneStage]chan struct{}{}, paused: map[*task]bool{}, holds: map[*func()]bool{}}
}

// Heal removes every fault, hold and pause, and brings back nodes, quorum and agents.
func (c *Cluster) Heal() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for undo := range c.holds {
		(*undo)()
	}
	clear(c.holds)
	c.injections, c.noQuorum, c.defaultAgent = nil, false, Agent{}
	for _, n := range c.nodes {
		n.down.Store(false)
	}
	for _, v := range c.vms {
		v.agent = nil
	}
}

// undoable returns a function that runs undo, unless it or Heal already has.
func (c *Cluster) undoable(undo func()) func() {
	undo = sync.OnceFunc(undo)
	c.holds[&undo] = true
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.holds, &undo)
		undo()
	}
}

func noSuchVM(vmid int) error { return fail("VM %d does not exist", vmid) }

func (c *Cluster) withVM(vmid int, f func(*vm) error) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if v := c.vms[vmid]; v != nil {
		return f(v)
	}
	return noSuchVM(vmid)
}

// withLockedVM also waits for the VM's file lock, so as not to cut across a task.
func (c *Cluster) withLockedVM(vmid int, f func(*vm) error) error {
	return c.withVM(vmid, func(v *vm) error {
		return c.withLock(c.ctx, c.vmLock(v.node, vmid), func() error {
			if c.vms[vmid] != v {
				return noSuchVM(vmid)
			}
			return f(v)
		})
	})
}

func (c *Cluster) hold(spec lockSpec) (func(), error) {
	spec.timeout = math.MaxInt64
	release, err := c.acquire(c.ctx, spec)
	if err != nil {
		return nil, err
	}
	return c.undoable(release), nil
}

// HoldVMLock takes a VM's file lock, waiting for it if need be. For the "lock" key, use SetConfig.
func (c *Cluster) HoldVMLock(vmid int) (release func(), err error) {
	err = c.withVM(vmid, func(v *vm) error {
		release, err = c.hold(c.vmLock(v.node, vmid))
		return err
	})
	return release, err
}

// HoldStorageLock takes a storage's lock, waiting for it if need be. The node matters only for local storage.
func (c *Cluster) HoldStorageLock(storage, node string) (release func(), err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	s := c.storage(storage)
	if s == nil {
		return nil, fail("storage '%s' does not exist", storage)
	}
	if !s.Shared && c.node(node) == nil {
		return nil, fail("no such cluster node '%s'", node)
	}
	return c.hold(c.storageLock(s, node))
}

// PauseClones makes every clone wait at a stage until resume is called.
func (c *Cluster) PauseClones(stage CloneStage) (resume func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	gate := c.pauses[stage]
	if gate == nil {
		gate = make(chan struct{})
		c.pauses[stage] = gate
	}
	return c.undoable(func() {
		if c.pauses[stage] == gate {
			delete(c.pauses, stage)
			close(gate)
		}
	})
}

// PausedClones returns the new VMID of each clone that is waiting, in order.
func (c *Cluster) PausedClones() []int {
	c.mu.Lock()
	defer c.mu.Unlock()
	vmids := each(slices.Collect(maps.Keys(c.paused)), func(t *task) int { return t.subject })
	slices.Sort(vmids)
	return vmids
}

func (t *task) reach(stage CloneStage) error {
	gate := t.pauses[stage]
	if gate == nil {
		return t.sleep(t.life, t.lat.TaskStart/2)
	}
	t.paused[t] = true
	defer delete(t.paused, t)
	return t.await(t.life, gate)
}

// KillTasks kills the workers that act on a VM, or for a clone make it, and returns once they are dead.
// They clean nothing up and end "unexpected status". It returns how many there were.
func (c *Cluster) KillTasks(vmid int) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.kill(func(t *task) bool { return t.subject == vmid })
}

func (c *Cluster) kill(doomed func(*task) bool) int {
	var killed []*task
	for _, t := range c.tasks {
		if t.life.Err() == nil && doomed(t) {
			t.interrupt(errKilled)
			killed = append(killed, t)
		}
	}
	for _, t := range killed {
		_ = c.await(c.ctx, t.done) // closing the cluster ends them too
	}
	return len(killed)
}

// SetNodeDown cuts a node off, or brings it back. Calls forwarded to it get 595, its own listener hangs up,
// and its broadcasts cease. Its VMs and tasks carry on.
func (c *Cluster) SetNodeDown(name string, down bool) error {
	n := c.node(name)
	if n == nil {
		return fail("no such cluster node '%s'", name)
	}
	n.down.Store(down)
	return nil
}

// CrashNode takes a node down, kills its tasks and powers its VMs off. SetNodeDown brings it back.
func (c *Cluster) CrashNode(name string) error {
	if err := c.SetNodeDown(name, true); err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.kill(func(t *task) bool { return t.here.name == name })
	for _, v := range c.sortedVMs() {
		if v.node == name {
			c.powerOff(v)
		}
	}
	return context.Cause(c.ctx)
}

// SetQuorum takes the quorum away or gives it back. Without it, reads go on and writes fail.
func (c *Cluster) SetQuorum(quorate bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.noQuorum = !quorate
}

// Migrate moves a VM after a spell of "lock: migrate" that lasts Latencies.Migrate, and returns when it has moved.
func (c *Cluster) Migrate(vmid int, target string) error {
	return c.withVM(vmid, func(v *vm) error { return c.moveSlowly(v, target) })
}

// SetHA puts a VM under HA in its present state, or takes it out. Starts and stops then lag by Latencies.HA.
func (c *Cluster) SetHA(vmid int, managed bool) error {
	return c.withVM(vmid, func(v *vm) error {
		switch {
		case !managed:
			delete(c.ha, vmid)
		case v.running:
			c.ha[vmid] = "started"
		default:
			c.ha[vmid] = "stopped"
		}
		return nil
	})
}

// SetConfig sets a config key as root would, "lock" included, whatever locks are held. An empty value deletes it.
func (c *Cluster) SetConfig(vmid int, key, value string) error {
	return c.withVM(vmid, func(v *vm) error { return c.apply(v, config{key: value}) })
}

// SetPool moves a VM to a pool, which is made if need be, or with an empty name out of its pool.
func (c *Cluster) SetPool(vmid int, name string) error {
	return c.withVM(vmid, func(v *vm) error {
		if name != "" && c.pools[name] == nil {
			c.pools[name] = &pool{}
		}
		v.pool = name
		return nil
	})
}

// SetRunning powers a VM on or off at once.
func (c *Cluster) SetRunning(vmid int, running bool) error {
	return c.withLockedVM(vmid, func(v *vm) error {
		if !running {
			c.powerOff(v)
		} else if !v.running {
			return c.powerOn(v)
		}
		return nil
	})
}

// RemoveVM destroys a VM and its volumes at once.
func (c *Cluster) RemoveVM(vmid int) error {
	return c.withLockedVM(vmid, func(v *vm) error {
		for _, volume := range c.ownVolumes(v) {
			delete(c.volumes, volume.key())
		}
		c.removeVM(v)
		return nil
	})
}

// FreeVolumes removes every volume that is named for a VMID, as root can.
func (c *Cluster) FreeVolumes(vmid int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	maps.DeleteFunc(c.volumes, func(_ volumeKey, volume *Volume) bool { return volume.Owner == vmid })
}

// SetAgent says how a VM's agent behaves. VMID zero sets it for all VMs, future ones too, that have no setting of their own.
func (c *Cluster) SetAgent(vmid int, agent Agent) error {
	if vmid != 0 {
		return c.withVM(vmid, func(v *vm) error {
			v.agent = &agent
			return nil
		})
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.defaultAgent = agent
	return nil
}

// RestartAgent makes a VM's agent forget the processes that it started. They run on.
func (c *Cluster) RestartAgent(vmid int) error {
	return c.withVM(vmid, func(v *vm) error {
		clear(v.processes)
		return nil
	})
}

// RebootGuest reboots a guest from the inside: its processes die, and the VM stays running.
func (c *Cluster) RebootGuest(vmid int) error { return c.withLockedVM(vmid, c.reboot) }
