package sim

import (
	"cmp"
	"strconv"
	"time"
)

// controlPrefix begins the routes that Proxmox does not have, which make faults for those who cannot call Go.
const controlPrefix = "/sim/"

// control runs a control route. It needs no worker, no fault strikes it, and it calls the exported methods.
func (r *call) control(rt *route) (data any, err error) {
	if err := rt.schema.check(r.args); err != nil {
		return nil, err
	}
	r.unlocked(func() { data, err = rt.handle(r) })
	return data, err
}

func adminOnly(r *call) error {
	if r.token.Token != r.adminToken {
		return forbidden("only the simulator's admin token may control it")
	}
	return nil
}

func (a args) duration(name string) time.Duration {
	d, _ := time.ParseDuration(a.str(name))
	return d
}

func (a args) schedule() Schedule {
	chance, _ := strconv.ParseFloat(a.str("chance"), 64)
	return Schedule{Skip: a.int("skip"), Times: a.int("times"), Chance: chance, Seed: uint64(a.int("seed"))}
}

// releaseLater ends a hold after the call's "for". Without one, it lasts until healed.
func (r *call) releaseLater(release func(), err error) error {
	if err == nil && r.args.has("for") {
		time.AfterFunc(r.args.duration("for"), release)
	}
	return err
}

func controlRoutes() []*route {
	action := func(name string, s schema, act func(*call) error) *route {
		return newRoute("POST "+controlPrefix+name, adminOnly, func(r *call) (any, error) { return nil, act(r) }, s)
	}
	duration := text.with(func(v string) string {
		d, err := time.ParseDuration(v)
		return complainIf(err != nil || d < 0, "invalid format - expected a duration such as 500ms or 10s")
	})
	count, oneVM := integer.atLeast(0), schema{"vmid": vmidField.must()}
	scheduled := schema{
		"vmid": vmidField, "delay": duration, "skip": count, "times": count, "seed": count,
		"chance": text.format(`^(0?\.0*[1-9]\d*|1(\.0+)?)$`, "expected a probability above 0, such as 0.1"),
	}
	stage := oneOf(string(CloneAccepted), string(CloneStub), string(CloneCopied), string(CloneUnlocked), string(CloneMoved))
	return []*route{
		newRoute("GET "+controlPrefix+"counts", adminOnly, func(r *call) (any, error) { return r.Counts(r.args.str("token")), nil }, schema{"token": text}),
		action("heal", nil, func(r *call) error {
			r.Heal()
			return nil
		}),
		action("fault", scheduled.and(schema{
			"method": oneOf("GET", "POST", "PUT", "DELETE"), "path": text, "node": nodeField, "token": text, "message": text, "after": boolean,
			"status": integer.format(`^(-1|[45]\d\d)$`, "expected 400 to 599, or -1 to disconnect"),
		}), (*call).controlFault),
		action("task-fault", scheduled.and(schema{"type": text, "warning": text, "error": text, "kill": boolean}), (*call).controlTaskFault),
		action("hold-vm-lock", oneVM.and(schema{"for": duration}), func(r *call) error { return r.releaseLater(r.HoldVMLock(r.vmid)) }),
		action("hold-storage-lock", schema{"storage": text.must(), "node": nodeField, "for": duration}, func(r *call) error {
			return r.releaseLater(r.HoldStorageLock(r.args.str("storage"), cmp.Or(r.args.str("node"), r.here.name)))
		}),
		action("pause-clones", schema{"stage": stage.must(), "for": duration}, func(r *call) error {
			return r.releaseLater(r.PauseClones(CloneStage(r.args.str("stage"))), nil)
		}),
		action("kill-tasks", oneVM, func(r *call) error {
			if r.KillTasks(r.vmid) == 0 {
				return fail("no task is running for VM %d", r.vmid)
			}
			return nil
		}),
		action("node", schema{"node": nodeField.must(), "state": oneOf("up", "down", "crashed").must()}, func(r *call) error {
			if r.args.str("state") == "crashed" {
				return r.CrashNode(r.args.str("node"))
			}
			return r.SetNodeDown(r.args.str("node"), r.args.str("state") == "down")
		}),
		action("quorum", schema{"quorate": boolean.must()}, func(r *call) error {
			r.SetQuorum(r.args.on("quorate"))
			return nil
		}),
		action("config", oneVM.and(schema{"key": text.must(), "value": text}), func(r *call) error {
			return r.SetConfig(r.vmid, r.args.str("key"), r.args.str("value"))
		}),
		action("agent", schema{
			"vmid": vmidField, "silent": boolean, "exec-disabled": boolean, "slow": boolean, "old": boolean, "ignore-shutdown": boolean,
		}, (*call).controlAgent),
		action("restart-agent", oneVM, func(r *call) error { return r.RestartAgent(r.vmid) }),
		action("reboot-guest", oneVM, func(r *call) error { return r.RebootGuest(r.vmid) }),
	}
}

func (r *call) controlFault() error {
	a := r.args
	r.Inject(Fault{
		Match:    Match{Method: a.str("method"), Path: a.str("path"), Node: a.str("node"), VMID: r.vmid, Token: a.str("token")},
		Schedule: a.schedule(), Status: a.int("status"), Message: a.str("message"), After: a.on("after"), Delay: a.duration("delay"),
	})
	return nil
}

func (r *call) controlTaskFault() error {
	a := r.args
	r.InjectTask(TaskFault{
		Type: a.str("type"), VMID: r.vmid, Schedule: a.schedule(),
		Delay: a.duration("delay"), Warning: a.str("warning"), Error: a.str("error"), Kill: a.on("kill"),
	})
	return nil
}

func (r *call) controlAgent() error {
	a := r.args
	return r.SetAgent(r.vmid, Agent{
		Silent: a.on("silent"), ExecDisabled: a.on("exec-disabled"), Slow: a.on("slow"), Old: a.on("old"), IgnoreShutdown: a.on("ignore-shutdown"),
	})
}
