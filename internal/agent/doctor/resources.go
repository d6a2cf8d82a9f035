//go:build linux

package doctor

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"drover/api/host"
	"drover/internal/doctor"
	"drover/internal/userfile"
)

// Kinds are the kinds of resource, as the command line calls them.
var Kinds = []string{"vpc", "subnet", "security-group", "image", "warm-image", "vm", "port-forward", "floating-ip"}

// Target names one resource.
type Target struct{ Kind, Name string }

func (t Target) String() string { return t.Kind + " " + t.Name }

// ParseTarget reads KIND/NAME, or a VM's name.
func ParseTarget(text string) (Target, error) {
	kind, name, hasKind := strings.Cut(text, "/")
	if !hasKind {
		kind, name = "vm", text
	}
	switch {
	case !slices.Contains(Kinds, kind):
		return Target{}, fmt.Errorf("the kind %q is unknown; %s", kind, userfile.Suggest(kind, Kinds))
	case strings.Trim(name, ".") == "":
		return Target{}, fmt.Errorf("%q is not a name", name)
	}
	return Target{kind, name}, nil
}

// resource is any of the agent's, with those that cannot be deleted before it.
type resource struct {
	kind string
	host.Status
	uses []Target
}

func (r resource) target() Target { return Target{r.kind, r.Name} }

func (e *examination) listResources(ctx context.Context) []resource {
	api := e.api
	return slices.Concat(
		list(ctx, e, "vpc", api.VPCs(), nil),
		list(ctx, e, "subnet", api.Subnets(), func(s host.Subnet) []Target { return []Target{{"vpc", s.VPC}} }),
		list(ctx, e, "security-group", api.SecurityGroups(), usedByGroup),
		list(ctx, e, "image", api.Images(), nil),
		list(ctx, e, "warm-image", api.WarmImages(), func(w host.WarmImage) []Target { return []Target{{"image", w.Image}} }),
		list(ctx, e, "vm", api.VMs(), usedByVM),
		list(ctx, e, "port-forward", api.PortForwards(), nil),
		list(ctx, e, "floating-ip", api.FloatingIPs(), nil),
	)
}

func list[Request any, Object host.Resource](
	ctx context.Context, e *examination, kind string, c host.Collection[Request, Object], uses func(Object) []Target,
) []resource {
	objects, err := c.List(ctx)
	e.Passes(kind, err, "journalctl -u drover-agent -n 100")
	resources := make([]resource, len(objects))
	for i, object := range objects {
		if resources[i] = (resource{kind: kind, Status: object.GetStatus()}); uses != nil {
			resources[i].uses = uses(object)
		}
	}
	return resources
}

func usedByGroup(group host.SecurityGroup) []Target {
	uses := []Target{{"vpc", group.VPC}}
	for _, rule := range slices.Concat(group.Ingress, group.Egress) {
		if rule.Group != group.Name {
			uses = append(uses, Target{"security-group", rule.Group})
		}
	}
	return uses
}

func usedByVM(vm host.VM) []Target {
	uses := []Target{{"warm-image", vm.WarmImage}}
	for _, disk := range vm.Storage {
		uses = append(uses, Target{"image", disk.Image})
	}
	for _, nic := range vm.Interfaces {
		uses = append(uses, Target{"subnet", nic.Subnet})
		for _, group := range nic.SecurityGroups {
			uses = append(uses, Target{"security-group", group})
		}
	}
	return uses
}

func (e *examination) checkResources(ctx context.Context) {
	counts := map[string]int{}
	for _, r := range e.listResources(ctx) {
		e.checkStatus(r.kind, r.Status)
		counts[r.kind]++
	}
	for _, kind := range Kinds {
		if counts[kind] > 0 {
			e.OKUnlessFaulted(kind, fmt.Sprintf("%d, with no error or drift at the watchdog's last inspection", counts[kind]))
		}
	}
}

// checkResource also says what stands in the way of its deletion.
func (e *examination) checkResource(ctx context.Context, target Target) {
	all := e.listResources(ctx)
	i := slices.IndexFunc(all, func(r resource) bool { return r.target() == target })
	if i < 0 {
		e.Fail(target.Kind, target.String()+" is not found", doctor.Command("drover", target.Kind, "list"))
		return
	}
	e.checkStatus(target.Kind, all[i].Status)
	e.OKUnlessFaulted(target.Kind, target.Name+" had no error or drift at the watchdog's last inspection")
	for _, user := range all {
		if user.State == host.Deleting || !slices.Contains(user.uses, target) {
			continue
		}
		fix := doctor.Command("drover", user.kind, "delete", user.Name) + "  " + doctor.Comment("only if "+target.String()+" is to go")
		if target.Kind == "security-group" {
			fix = "drover apply -f FILE  " + doctor.Comment("in which "+user.target().String()+" does not name it")
		}
		e.Warn("deletion", fmt.Sprintf("%s is in use by %s, so a DELETE answers 409", target, user.target()), fix)
	}
	e.OKUnlessFaulted("deletion", "no other resource uses "+target.String())
}

var remedies = []doctor.Remedy{
	{Phrase: "UEFI firmware", Fix: installOVMF},
	{Phrase: "is not on PATH", Fix: installQEMU},
	{Phrase: "open disk", Fix: "# put the disk's file back: the agent never substitutes an empty one"},
	{Phrase: "has paused the guest", Fix: "df -h  # the host's disk is full or failing"},
	{Phrase: "no space left", Fix: "df -h"},
	{Phrase: "its process has ended", Fix: repairFix},
}

func (e *examination) checkStatus(kind string, status host.Status) {
	switch status.State {
	case host.Failed:
		e.Fail(kind, status.Name+" is in error: "+status.Error, doctor.FixFor(status.Error, remedies, "# remove that cause")+"\n"+
			doctor.Command("drover", kind, "delete", status.Name)+"  # only if it never ran, and create it again; otherwise the watchdog retries")
	case host.Creating, host.Deleting, host.Starting, host.Stopping:
		e.Warn(kind, fmt.Sprintf("%s is %s; until that ends, a DELETE may answer 409", status.Name, status.State),
			doctor.Command("drover", kind, "get", status.Name)+"  # a guest that ignores the power button takes dispatcher.timeout_seconds")
	}
	if len(status.Drift) > 0 {
		e.Fail(kind, status.Name+" differs from its record: "+strings.Join(status.Drift, "; "), repairFix)
	}
	if repair := status.LastRepair; repair != nil {
		e.Warn(kind, fmt.Sprintf("%s was repaired at %s: %s", status.Name, repair.At.Format(time.DateTime), strings.Join(repair.Drift, "; ")), "# find what changed the host")
	}
}
