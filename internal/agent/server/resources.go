package server

import (
	"context"
	"net/http"
	"strings"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"drover/api/host"
	"drover/internal/agent"
)

type routes struct {
	api      huma.API
	agent    *agent.Agent
	stopping context.Context
}

// Named is exported because huma fills only exported embedded fields.
type Named struct {
	Name string `path:"name"`
	ID   string `query:"id" doc:"Answer 404 unless the resource has this id."`
}

func (n Named) ref() host.Ref { return host.Ref{Name: n.Name, ID: n.ID} }

type withBody[T any] struct{ Body T }

type namedWithBody[T any] struct {
	Named
	Body T
}

type namedWithForce struct {
	Named
	Force bool `query:"force" doc:"Give the guest no time to shut down."`
}

type namedWithWait struct {
	Named
	Wait    host.State `query:"wait" enum:"running,stopped,deleted,error" doc:"Answer once the resource has this state, is in error or is gone, or at the timeout."`
	Timeout int        `query:"timeout" minimum:"1" maximum:"600" default:"60" doc:"Seconds to wait at most."`
}

// handle adds a route whose reply is JSON. The agent judges bodies itself, since only it knows what fits this host.
func handle[In, Out any](r routes, route, summary string, status int, serve func(context.Context, *In) (Out, error)) {
	huma.Register(r.api, operation(route, summary, status), func(ctx context.Context, in *In) (*withBody[Out], error) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(r.stopping, cancel)()
		out, err := serve(ctx, in)
		return &withBody[Out]{out}, err
	})
}

func operation(route, summary string, status int) huma.Operation {
	method, path, _ := strings.Cut(route, " ")
	return huma.Operation{
		OperationID: strings.ReplaceAll(strings.ToLower(summary), " ", "-"), Summary: summary,
		Method: method, Path: path, DefaultStatus: status,
		SkipValidateBody: true, MaxBodyBytes: maxBodyBytes, BodyReadTimeout: 30 * time.Second,
	}
}

type collection[View any] interface {
	List() []View
	Get(ctx context.Context, ref host.Ref, want host.State) (View, error)
	Delete(ref host.Ref) (View, error)
}

func pathOf(kind string) string {
	return "/" + strings.ReplaceAll(strings.ToLower(kind), " ", "-") + "s"
}

func addReads[View any](r routes, kind string, c collection[View]) {
	path := pathOf(kind)
	handle(r, "GET "+path, "List "+kind+"s", http.StatusOK, func(context.Context, *struct{}) ([]View, error) { return c.List(), nil })
	handle(r, "GET "+path+"/{name}", "Get "+kind, http.StatusOK, func(ctx context.Context, in *namedWithWait) (View, error) {
		ctx, cancel := context.WithTimeout(ctx, time.Duration(in.Timeout)*time.Second)
		defer cancel()
		return c.Get(ctx, in.ref(), in.Wait)
	})
}

func addDelete[View any](r routes, kind string, c collection[View]) {
	handle(r, "DELETE "+pathOf(kind)+"/{name}", "Delete "+kind, http.StatusAccepted, func(_ context.Context, in *Named) (View, error) {
		return c.Delete(in.ref())
	})
}

func (r routes) addResources() {
	a := r.agent
	addReads(r, "VPC", a.VPCs)
	addDelete(r, "VPC", a.VPCs)
	handle(r, "POST /vpcs", "Create VPC", http.StatusAccepted, func(_ context.Context, in *withBody[host.VPCRequest]) (host.VPC, error) {
		return a.CreateVPC(in.Body)
	})
	handle(r, "PATCH /vpcs/{name}", "Change VPC", http.StatusAccepted, func(_ context.Context, in *namedWithBody[host.VPCChange]) (host.VPC, error) {
		return a.ChangeVPC(in.ref(), in.Body)
	})

	addReads(r, "subnet", a.Subnets)
	addDelete(r, "subnet", a.Subnets)
	handle(r, "POST /subnets", "Create subnet", http.StatusAccepted, func(_ context.Context, in *withBody[host.SubnetRequest]) (host.Subnet, error) {
		return a.CreateSubnet(in.Body)
	})

	r.addOutside()

	addReads(r, "image", a.Images)
	addDelete(r, "image", a.Images)
	handle(r, "POST /images", "Import image", http.StatusAccepted, func(_ context.Context, in *withBody[host.ImageRequest]) (host.Image, error) {
		return a.CreateImage(in.Body)
	})

	r.addWarmImages()

	addReads(r, "VM", a.VMs)
	handle(r, "POST /vms", "Create VM", http.StatusAccepted, func(ctx context.Context, in *withBody[host.VMRequest]) (host.VM, error) {
		return a.CreateVM(ctx, in.Body)
	})
	handle(r, "PATCH /vms/{name}", "Change VM", http.StatusOK, func(_ context.Context, in *namedWithBody[host.VMChange]) (host.VM, error) {
		return a.ChangeVM(in.ref(), in.Body)
	})
	handle(r, "DELETE /vms/{name}", "Delete VM", http.StatusAccepted, func(_ context.Context, in *namedWithForce) (host.VM, error) {
		if in.Force {
			return a.DestroyVM(in.ref())
		}
		return a.VMs.Delete(in.ref())
	})
}

func (r routes) addOutside() {
	a := r.agent
	addReads(r, "security group", a.SecurityGroups)
	addDelete(r, "security group", a.SecurityGroups)
	handle(r, "POST /security-groups", "Create security group", http.StatusAccepted, func(_ context.Context, in *withBody[host.SecurityGroupRequest]) (host.SecurityGroup, error) {
		return a.CreateSecurityGroup(in.Body)
	})
	handle(r, "PATCH /security-groups/{name}", "Change security group", http.StatusAccepted, func(_ context.Context, in *namedWithBody[host.SecurityGroupChange]) (host.SecurityGroup, error) {
		return a.ChangeSecurityGroup(in.ref(), in.Body)
	})

	addReads(r, "port forward", a.PortForwards)
	addDelete(r, "port forward", a.PortForwards)
	handle(r, "POST /port-forwards", "Create port forward", http.StatusAccepted, func(_ context.Context, in *withBody[host.PortForwardRequest]) (host.PortForward, error) {
		return a.CreatePortForward(in.Body)
	})

	addReads(r, "floating IP", a.FloatingIPs)
	addDelete(r, "floating IP", a.FloatingIPs)
	handle(r, "POST /floating-ips", "Create floating IP", http.StatusAccepted, func(_ context.Context, in *withBody[host.FloatingIPRequest]) (host.FloatingIP, error) {
		return a.CreateFloatingIP(in.Body)
	})
}
