package cloud

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"drover/api/host"
	"drover/internal/cli"
	"drover/internal/cli/ui"
)

var vpcs = &kind[host.VPCRequest, host.VPC]{
	name: "vpc", noun: "a VPC", short: "Manage an agent's VPCs", collection: (*host.Client).VPCs,
	columns: []string{"CIDR", "NAT", "DNS", "PEERS"},
	row: func(v host.VPC) []string {
		return []string{v.CIDR, strconv.FormatBool(v.NAT), strconv.FormatBool(v.DNS), strings.Join(v.Peers, ",")}
	},
	example: "vp-shop --cidr 10.20.0.0/16 --nat --dns",
	flags: func(cmd *cobra.Command) func(string) (host.VPCRequest, error) {
		var r host.VPCRequest
		cmd.Flags().StringVar(&r.CIDR, "cidr", "", "its address range")
		cmd.Flags().BoolVar(&r.NAT, "nat", false, "let guests reach the outside under the host's address")
		cmd.Flags().BoolVar(&r.DNS, "dns", false, "give guests a name server that knows the VPC's VMs")
		cmd.Flags().StringSliceVar(&r.Peers, "peer", nil, "underlay addresses of the other hosts that carry it")
		ui.Require(cmd, "cidr")
		return named(&r, &r.Name)
	},
	changeable: []string{"peers", "nat", "dns", "hosts"},
	change:     patch[host.VPC]((*host.Client).ChangeVPC),
}

var subnets = &kind[host.SubnetRequest, host.Subnet]{
	name: "subnet", noun: "a subnet", short: "Manage an agent's subnets", collection: (*host.Client).Subnets,
	columns: []string{"VPC", "CIDR", "MODE", "GATEWAY"},
	row:     func(s host.Subnet) []string { return []string{s.VPC, s.CIDR, s.Mode, s.Gateway} },
	example: "sn-web --vpc vp-shop --cidr 10.20.1.0/24",
	flags: func(cmd *cobra.Command) func(string) (host.SubnetRequest, error) {
		var r host.SubnetRequest
		flags := cmd.Flags()
		flags.StringVar(&r.VPC, "vpc", "", "its VPC")
		flags.StringVar(&r.CIDR, "cidr", "", "its address range")
		flags.StringVar(&r.Mode, "mode", "", "vxlan (the default), bridge or public_ip")
		flags.StringVar(&r.InterfaceIP, "interface-ip", "", "address of its router and DHCP server (default in vxlan mode: the first)")
		flags.IntVar(&r.VXLANID, "vxlan-id", 0, "the same on every host of the VPC (default: allocated)")
		flags.StringVar(&r.IfaceType, "iface-type", "", "a key of interfaces in the agent's configuration")
		flags.BoolVar(&r.DefaultRoute, "default-route", false, "send guests' default route to --gateway, or else the host's")
		flags.StringVar(&r.Gateway, "gateway", "", "the router for --default-route")
		flags.IntVar(&r.MTU, "mtu", 0, "guests' MTU (default: what the uplink carries, up to 1500)")
		flags.StringSliceVar(&r.DNS, "dns", nil, "name servers for guests")
		ui.Require(cmd, "vpc", "cidr")
		ui.CompleteWith(cmd, "mode", "vxlan", "bridge", "public_ip")
		return named(&r, &r.Name)
	},
}

var portForwards = &kind[host.PortForwardRequest, host.PortForward]{
	name: "port-forward", noun: "a port forward", short: "Lead ports of an agent's host to VMs", collection: (*host.Client).PortForwards,
	columns: []string{"VM", "PROTOCOL", "FROM", "TO"},
	row: func(f host.PortForward) []string {
		return []string{f.VM, f.Protocol, fmt.Sprintf("%s:%d", cmp.Or(f.HostIP, "*"), f.HostPort), fmt.Sprintf("%s:%d", f.GuestIP, f.Port)}
	},
	example: "ssh --vm web --host-port 2222 --port 22",
	flags: func(cmd *cobra.Command) func(string) (host.PortForwardRequest, error) {
		var r host.PortForwardRequest
		cmd.Flags().StringVar(&r.VM, "vm", "", "the VM it leads to")
		cmd.Flags().StringVar(&r.Protocol, "protocol", "", "tcp (the default) or udp")
		cmd.Flags().StringVar(&r.HostIP, "host-ip", "", "one of the host's addresses (default: all but loopback)")
		cmd.Flags().IntVar(&r.HostPort, "host-port", 0, "the host's port")
		cmd.Flags().IntVar(&r.Port, "port", 0, "the guest's port (default: --host-port)")
		ui.Require(cmd, "vm", "host-port")
		return named(&r, &r.Name)
	},
}

var floatingIPs = &kind[host.FloatingIPRequest, host.FloatingIP]{
	name: "floating-ip", noun: "a floating IP", short: "Give an agent's VMs outside addresses", collection: (*host.Client).FloatingIPs,
	columns: []string{"VM", "IP", "GUEST-IP"},
	row:     func(f host.FloatingIP) []string { return []string{f.VM, f.IP, f.GuestIP} },
	example: "www --vm web --ip 192.0.2.40",
	flags: func(cmd *cobra.Command) func(string) (host.FloatingIPRequest, error) {
		var r host.FloatingIPRequest
		cmd.Flags().StringVar(&r.VM, "vm", "", "the VM it leads to")
		cmd.Flags().StringVar(&r.IP, "ip", "", "a free address on the host's network, or one routed to the host")
		ui.Require(cmd, "vm", "ip")
		return named(&r, &r.Name)
	},
}

var securityGroups = &kind[host.SecurityGroupRequest, host.SecurityGroup]{
	name: "security-group", noun: "a security group", short: "Manage an agent's security groups", collection: (*host.Client).SecurityGroups,
	columns: []string{"VPC", "INGRESS", "EGRESS"},
	row: func(g host.SecurityGroup) []string {
		return []string{g.VPC, formatRules(g.Ingress), formatRules(g.Egress)}
	},
	example: "web --vpc vp-shop --ingress tcp:443@0.0.0.0/0 --ingress any@web",
	flags: func(cmd *cobra.Command) func(string) (host.SecurityGroupRequest, error) {
		var r host.SecurityGroupRequest
		cmd.Flags().StringVar(&r.VPC, "vpc", "", "its VPC")
		cmd.Flags().Var((*rules)(&r.Ingress), "ingress", "allow in PROTOCOL[:PORTS]@CIDR or @GROUP; repeatable (default: nothing)")
		cmd.Flags().Var((*rules)(&r.Egress), "egress", "allow out, in the same form; repeatable (default: everything)")
		cmd.Flags().StringSliceVar(&r.RemoteMembers, "remote-member", nil, "addresses of its members on other hosts")
		ui.Require(cmd, "vpc")
		return named(&r, &r.Name)
	},
	needs: func(r host.SecurityGroupRequest) (groups []string) {
		for _, rule := range slices.Concat(r.Ingress, r.Egress) {
			groups = append(groups, rule.Group)
		}
		return groups
	},
	changeable: []string{"ingress", "egress", "remote_members"},
	change:     patch[host.SecurityGroup]((*host.Client).ChangeSecurityGroup),
}

// named makes a request whose other fields are bound to flags.
func named[Request any](request *Request, field *string) func(string) (Request, error) {
	return func(name string) (Request, error) {
		*field = name
		return *request, nil
	}
}

// patch sends those of a document's fields that a Change has.
func patch[Object host.Resource, Change any](send func(*host.Client, context.Context, host.Ref, Change) (Object, error)) func(context.Context, *host.Client, Object, document) error {
	return func(ctx context.Context, client *host.Client, live Object, wanted document) error {
		change, err := convert[Change](wanted)
		if err == nil {
			_, err = send(client, ctx, live.GetStatus().Ref(), change)
		}
		return err
	}
}

// rules is a repeatable flag.
type rules []host.SecurityRule

func (r *rules) Type() string   { return "rule" }
func (r *rules) String() string { return formatRules(*r) }

func (r *rules) Set(text string) error {
	what, peer, _ := strings.Cut(text, "@")
	var rule host.SecurityRule
	rule.Protocol, rule.Ports, _ = strings.Cut(what, ":")
	if peer == "" || !slices.Contains([]string{"tcp", "udp", "icmp", "any"}, rule.Protocol) {
		return cli.Errorf(cli.Usage, "write it as tcp:443@0.0.0.0/0, udp:8000-8080@GROUP or icmp@10.0.0.0/8")
	}
	if strings.Contains(peer, "/") {
		rule.CIDR = peer
	} else {
		rule.Group = peer
	}
	*r = append(*r, rule)
	return nil
}

func formatRules(all []host.SecurityRule) string {
	var texts []string
	for _, rule := range all {
		texts = append(texts, strings.TrimSuffix(rule.Protocol+":"+rule.Ports, ":")+"@"+rule.CIDR+rule.Group)
	}
	return strings.Join(texts, ",")
}
