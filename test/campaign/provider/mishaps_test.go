package campaign

import (
	"cmp"
	"math/rand/v2"
	"net/http"
	"strconv"
	"sync/atomic"
	"time"

	"drover/internal/pve/sim"
	"drover/internal/wait"
)

// mishap is one kind of fault. strike returns false if it found nothing to act on.
type mishap struct {
	name   string
	strike func(s scene) bool
}

// scene is where a mishap strikes. It runs in a goroutine of its own.
type scene struct {
	*run
	dice dice
	vmid int
}

// cues are the calls that mishaps are aimed at, since most of the windows that matter are short.
var cues = []sim.Match{
	{Path: "/clone"}, {Path: "/clone"}, {Method: http.MethodDelete}, {Method: http.MethodDelete},
	{Path: "/status/start"}, {Path: "/status/stop"}, {Path: "/resize"}, {Method: http.MethodPut, Path: "/config"},
	{Method: http.MethodGet, Path: "/config"}, {Path: "/agent/exec"}, {Path: "/agent/exec"}, {Path: "/agent/exec-status"},
}

var mishaps = []mishap{
	{"lost replies", func(s scene) bool {
		return s.disturb(sim.Fault{After: true, Status: pick(s.dice, 596, 599, sim.Disconnect)})
	}},
	{"lost requests", func(s scene) bool { return s.disturb(sim.Fault{Status: pick(s.dice, 595, 596, sim.Disconnect)}) }},
	{"slow replies", func(s scene) bool { return s.disturb(sim.Fault{After: true, Delay: s.dice.upTo(50 * time.Second)}) }},
	{"late requests", func(s scene) bool {
		return s.disturb(sim.Fault{Delay: s.dice.upTo(20 * time.Second), Hook: func(req sim.Request) { s.others.reserve(req.VMID) }})
	}},
	{"storage lock held", func(s scene) bool { return s.hold(s.cluster.HoldStorageLock(sim.SharedStorage, "")) }},
	{"VM lock held", func(s scene) bool {
		return s.hold(s.cluster.HoldVMLock(pick(s.dice, s.vmid, s.vmid, sim.DefaultTemplate)))
	}},
	{"node cut off", func(s scene) bool {
		node := pick(s.dice, s.cluster.Nodes()...)
		return s.hold(func() { _ = s.cluster.SetNodeDown(node, false) }, s.cluster.SetNodeDown(node, true))
	}},
	{"node crashed", func(s scene) bool {
		node := pick(s.dice, s.cluster.Nodes()...)
		return s.hold(func() { _ = s.cluster.SetNodeDown(node, false) }, s.cluster.CrashNode(node))
	}},
	{"no quorum", func(s scene) bool {
		s.cluster.SetQuorum(false)
		return s.hold(func() { s.cluster.SetQuorum(true) }, nil)
	}},
	{"migration", func(s scene) bool {
		return s.isFinished() && s.cluster.Migrate(s.vmid, pick(s.dice, s.cluster.Nodes()...)) == nil
	}},
	{"VM put under HA", func(s scene) bool { return s.isFinished() && s.cluster.SetHA(s.vmid, true) == nil }},
	{"stranger takes a VMID", func(s scene) bool {
		for range 200 { // as soon as it is free
			if s.others.take(s.vmid, s.dice) {
				return true
			}
			if wait.Sleep(s.storming, 300*time.Millisecond) != nil {
				break
			}
		}
		return false
	}},
	{"VM removed by hand", func(s scene) bool {
		removed := s.dice.chance(0.5) && s.others.remove(s.vmid)
		if removed && s.dice.chance(0.5) {
			s.others.take(s.vmid, s.dice)
		}
		return removed
	}},
	{"task worker killed", func(s scene) bool { return s.cluster.KillTasks(s.vmid) > 0 }},
	{"clone worker killed", func(s scene) bool { return s.failTask(sim.TaskFault{Type: "qmclone", Kill: true}) }},
	{"task failed", func(s scene) bool {
		return s.failTask(sim.TaskFault{Type: pick(s.dice, "qmclone", "qmstart", "qmstop", "qmdestroy", "resize"), Error: "input/output error"})
	}},
	{"guest agent restarted", func(s scene) bool { return s.isFinished() && s.cluster.RestartAgent(s.vmid) == nil }},
	{"guest agent silent or slow", func(s scene) bool {
		agent := pick(s.dice, sim.Agent{Silent: true}, sim.Agent{Slow: true})
		return s.hold(func() { _ = s.cluster.SetAgent(s.vmid, sim.Agent{}) }, s.cluster.SetAgent(s.vmid, agent))
	}},
	{"guest rebooted", func(s scene) bool { return s.isFinished() && s.cluster.RebootGuest(s.vmid) == nil }},
	{"guest powered off", func(s scene) bool { return s.isFinished() && s.cluster.SetRunning(s.vmid, false) == nil }},
	{"disk full", func(s scene) bool { return s.spoil(&s.disk.full) }},
	{"disk fails after writing", func(s scene) bool { return s.spoil(&s.disk.unsure) }},
	{"disk unreadable", func(s scene) bool { return s.spoil(&s.disk.unreadable) }},
}

// plan has a mishap strike now, or around one of the next calls of some kind.
func (r *run) plan(m mishap) {
	s := scene{run: r, dice: dice{rand.New(rand.NewPCG(r.dice.Uint64(), 0))}, vmid: firstVMID + r.dice.IntN(6)}
	delay := s.dice.upTo(pick(s.dice, 0, 300*time.Millisecond, 2*time.Second, 10*time.Second))
	unfold := func() {
		if time.Sleep(delay); r.storming.Err() != nil {
			return
		}
		r.notef("MISHAP %s (VM %d)", m.name, s.vmid)
		if m.strike(s) {
			r.count("mishap: " + m.name)
		}
	}
	if s.dice.chance(0.25) {
		go unfold()
		return
	}
	r.cluster.Inject(sim.Fault{Match: pick(s.dice, cues...), Schedule: sim.Schedule{Times: 1}, Hook: func(req sim.Request) {
		newID, _ := strconv.Atoi(req.Params.Get("newid"))
		s.vmid = cmp.Or(newID, req.VMID)
		go unfold()
	}})
}

// isFinished says that the VMID is that of a VM which the provider has started.
func (s scene) isFinished() bool {
	return s.cluster.Guest(s.vmid) != nil && !s.others.isStranger(s.vmid)
}

// hold lets a fault that has begun last for a while: mostly seconds, sometimes longer than a transition may take.
func (s scene) hold(end func(), err error) bool {
	if err == nil {
		_ = wait.Sleep(s.storming, s.dice.upTo(pick(s.dice, 3*time.Second, 30*time.Second, 30*time.Second, 3*time.Minute)))
		end()
		s.notef("a mishap ends (VM %d)", s.vmid)
	}
	return err == nil
}

func (s scene) spoil(trouble *atomic.Int32) bool {
	trouble.Add(1)
	return s.hold(func() { trouble.Add(-1) }, nil)
}

// disturb strikes the next few calls of one kind, or for a while a share of all calls.
func (s scene) disturb(fault sim.Fault) bool {
	if s.dice.chance(0.7) {
		fault.Match, fault.Times = pick(s.dice, cues...), 1+s.dice.IntN(3)
		s.cluster.Inject(fault)
		return true
	}
	fault.Chance, fault.Seed = pick(s.dice, 0.1, 0.3, 0.8), s.dice.Uint64()
	return s.hold(s.cluster.Inject(fault).Remove, nil)
}

func (s scene) failTask(fault sim.TaskFault) bool {
	fault.Times = 1
	s.cluster.InjectTask(fault)
	return true
}
