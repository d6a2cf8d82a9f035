package fleet

import (
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"strings"
	"time"

	"drover/internal/doctor"
	"drover/internal/node"
	"drover/internal/provider"
)

// ThrowawayLabel is the backend's label for a Trial. No provider can have it, as it holds a space.
const ThrowawayLabel = "drover doctor"

// Trial takes one throwaway VM through its life.
type Trial struct {
	// Backend has ThrowawayLabel, and the TrialGuest.
	Backend  provider.Backend
	Offering provider.Offering
	// Guest is the provider's own.
	Guest    node.Config
	Timeouts provider.Timeouts
	// Progress is told of each step as it begins.
	Progress io.Writer
}

// TrialGuest leaves out the commands that need a cluster, since the throwaway joins none.
func TrialGuest(guest node.Config) node.Config {
	trial := node.DefaultConfig()
	trial.BootstrapPath = guest.BootstrapPath
	trial.ReadyCommand, trial.DrainCommand, trial.ResetCommand = "true", "true", "true"
	return trial
}

type trialRun struct {
	Trial
	report *doctor.Report
	vm     provider.VM
	steps  int
}

// Run removes the VM even if ctx ends.
func (t Trial) Run(ctx context.Context, report *doctor.Report) {
	// A provider's machine ids begin with its label and a slash, so none adopts this one.
	id := doctor.ThrowawayPrefix + strings.ToLower(rand.Text()[:10])
	r := &trialRun{Trial: t, report: report, vm: provider.VM{MachineID: id, CreatedBy: id}}

	creation := r.operation()
	creation.ID = id
	created := r.step(ctx, "create", t.Timeouts.Create, creation, t.Backend.CloneVM)
	removal := r.operation()
	if created {
		r.vm.Ref = creation.Progress.Ref
		removal.VM = r.vm
		r.use(ctx)
	} else {
		removal.Progress = creation.Progress
	}

	ref := creation.Progress.Ref
	if ref == "" {
		return
	}
	fmt.Fprintln(t.Progress, "deep: delete", ref)
	patience, cancel := context.WithTimeout(context.WithoutCancel(ctx), t.Timeouts.Delete)
	defer cancel()
	if err := t.Backend.DeleteVM(patience, removal); err != nil {
		report.Fail("deep delete", fmt.Sprintf("the throwaway VM %s may be left behind: %v", ref, err), "drover doctor  # with the same flags; prints the command that removes it")
	} else {
		report.OK("deep delete", "VM "+ref+" is gone")
	}
}

func (r *trialRun) use(ctx context.Context) {
	configuration := r.configuration("true")
	if !r.step(ctx, "configure", r.Timeouts.Configure, configuration, r.Backend.Configure) {
		return
	}
	r.lookFor(ctx, r.Guest.BootstrapExec[0], doctor.Fail, "--bootstrap-exec names")
	r.lookFor(ctx, "kubelet", doctor.Warn, "a node needs unless the bootstrap installs it")
	if r.Guest.ReadyCommand == "" || r.Guest.DrainCommand == "" {
		r.lookFor(ctx, "kubectl", doctor.Warn, "the default --ready-command or --drain-command needs")
	}
	drain := r.operation()
	drain.Cluster, drain.Grace = configuration.Cluster, time.Minute
	r.step(ctx, "drain", r.Timeouts.Drain, drain, r.Backend.Drain)
}

// lookFor asks through a bootstrap, which is the one way that a backend runs a command.
func (r *trialRun) lookFor(ctx context.Context, program string, level doctor.Level, why string) {
	const absent = "42"
	limited, cancel := context.WithTimeout(ctx, r.Timeouts.Configure)
	defer cancel()
	switch err := r.Backend.Configure(limited, r.configuration(doctor.Command("command", "-v", program)+" || exit "+absent)); {
	case ctx.Err() != nil:
	case err == nil:
		r.report.OK("deep guest", "it has "+program)
	case strings.Contains(err.Error(), "exited "+absent):
		r.report.Add(doctor.Finding{
			Level: level, Check: "deep guest", Message: fmt.Sprintf("it has no %s, which %s", program, why),
			Fix: doctor.Comment("install " + program + " in the template or image"),
		})
	default:
		r.report.Fail("deep guest", err.Error(), fixFor(err.Error()))
	}
}

func (r *trialRun) operation() *provider.Operation {
	r.steps++
	return &provider.Operation{
		ID: fmt.Sprint(r.vm.CreatedBy, "-", r.steps), VM: r.vm, Type: r.Offering.Type, Zone: r.Offering.Zone,
		Persist: func(provider.Progress) error { return nil }, // the operation itself keeps it, and nothing resumes a trial
	}
}

func (r *trialRun) configuration(script string) *provider.Operation {
	op := r.operation()
	op.Cluster, op.Blob = "drover-doctor", []byte(script+"\n")
	return op
}

func (r *trialRun) step(
	ctx context.Context, name string, limit time.Duration, op *provider.Operation, call func(context.Context, *provider.Operation) error,
) bool {
	fmt.Fprintln(r.Progress, "deep:", name, op.VM.MachineID)
	limited, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	began := time.Now()
	err := call(limited, op)
	switch check := "deep " + name; {
	case err == nil:
		r.report.OK(check, fmt.Sprintf("%s in %s took %s", op.Type.Name, op.Zone, time.Since(began).Round(time.Millisecond)))
	case ctx.Err() != nil:
		r.report.Fail(check, "interrupted: "+err.Error(), "drover doctor --deep  # with the same flags")
	default:
		r.report.Fail(check, err.Error(), fixFor(err.Error()))
	}
	return err == nil
}
