package host

import (
	"context"
	"net/http"
)

// PortForwardRequest leads one port of the host to a VM's primary interface. It is deleted with the VM.
type PortForwardRequest struct {
	Name     string `json:"name"`
	VM       string `json:"vm"`
	Protocol string `json:"protocol,omitempty" enum:"tcp,udp" doc:"Defaults to tcp."`
	HostIP   string `json:"host_ip,omitempty" doc:"One of the host's addresses. By default all but loopback."`
	HostPort int    `json:"host_port"`
	Port     int    `json:"port,omitempty" doc:"The guest's port. Defaults to host_port."`
}

// PortForward is a port forward as the agent reports it.
type PortForward struct {
	Status
	VM       string `json:"vm"`
	Protocol string `json:"protocol"`
	HostIP   string `json:"host_ip,omitempty"`
	HostPort int    `json:"host_port"`
	GuestIP  string `json:"guest_ip"`
	Port     int    `json:"port"`
}

// FloatingIPRequest gives a VM's primary interface an outside address, for both directions. It is deleted with the VM.
type FloatingIPRequest struct {
	Name string `json:"name"`
	VM   string `json:"vm"`
	IP   string `json:"ip" doc:"A free address on the host's network, or one that is routed to the host."`
}

// FloatingIP is a floating IP as the agent reports it.
type FloatingIP struct {
	Status
	VM      string `json:"vm"`
	IP      string `json:"ip"`
	GuestIP string `json:"guest_ip"`
}

// SecurityRule allows connections. Their answers need no rule.
type SecurityRule struct {
	Protocol string `json:"protocol" enum:"tcp,udp,icmp,any"`
	Ports    string `json:"ports,omitempty" example:"8000-8080" doc:"One port or a range, for tcp and udp. All by default."`
	CIDR     string `json:"cidr,omitempty" doc:"The other end. Give either this or group."`
	Group    string `json:"group,omitempty" doc:"The other end is a member of this group."`
}

// SecurityGroupRequest creates a security group.
type SecurityGroupRequest struct {
	Name          string         `json:"name"`
	VPC           string         `json:"vpc"`
	Ingress       []SecurityRule `json:"ingress,omitempty"`
	Egress        []SecurityRule `json:"egress,omitzero" required:"false" doc:"Absent allows everything, and empty nothing."`
	RemoteMembers []string       `json:"remote_members,omitempty" doc:"Addresses of the group's members on other hosts."`
}

// SecurityGroupChange replaces the lists that it gives.
type SecurityGroupChange struct {
	Ingress       *[]SecurityRule `json:"ingress,omitempty"`
	Egress        *[]SecurityRule `json:"egress,omitempty"`
	RemoteMembers *[]string       `json:"remote_members,omitempty"`
}

// SecurityGroup is a security group as the agent reports it.
type SecurityGroup struct {
	Status
	VPC           string         `json:"vpc"`
	Ingress       []SecurityRule `json:"ingress"`
	Egress        []SecurityRule `json:"egress"`
	RemoteMembers []string       `json:"remote_members,omitempty"`
}

func (c *Client) PortForwards() Collection[PortForwardRequest, PortForward] {
	return Collection[PortForwardRequest, PortForward]{c, "/port-forwards"}
}

func (c *Client) FloatingIPs() Collection[FloatingIPRequest, FloatingIP] {
	return Collection[FloatingIPRequest, FloatingIP]{c, "/floating-ips"}
}

func (c *Client) SecurityGroups() Collection[SecurityGroupRequest, SecurityGroup] {
	return Collection[SecurityGroupRequest, SecurityGroup]{c, "/security-groups"}
}

// ChangeSecurityGroup takes effect in the background, within moments.
func (c *Client) ChangeSecurityGroup(ctx context.Context, ref Ref, change SecurityGroupChange) (SecurityGroup, error) {
	return call[SecurityGroup](ctx, c, http.MethodPatch, ref.in("/security-groups"), ref.query(), change)
}
