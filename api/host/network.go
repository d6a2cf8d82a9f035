package host

// VPCRequest creates a VPC: a network namespace whose addresses meet no other VPC's.
type VPCRequest struct {
	Name  string            `json:"name"`
	CIDR  string            `json:"cidr" example:"10.20.0.0/16"`
	Peers []string          `json:"peers,omitempty" doc:"Underlay addresses of the other hosts that carry this VPC."`
	NAT   bool              `json:"nat,omitempty" doc:"Let guests reach the outside under the host's address."`
	DNS   bool              `json:"dns,omitempty" doc:"Give guests a name server that knows the VPC's VMs, in place of their subnet's."`
	Hosts map[string]string `json:"hosts,omitempty" doc:"Further names and their addresses, such as of VMs on other hosts."`
}

// VPCChange alters a VPC while it runs. What it leaves out stays.
type VPCChange struct {
	Peers *[]string          `json:"peers,omitempty"`
	NAT   *bool              `json:"nat,omitempty"`
	DNS   *bool              `json:"dns,omitempty"`
	Hosts *map[string]string `json:"hosts,omitempty" doc:"Replaces them all."`
}

// VPC is a VPC as the agent reports it.
type VPC struct {
	Status
	CIDR   string            `json:"cidr"`
	Peers  []string          `json:"peers,omitempty"`
	NAT    bool              `json:"nat,omitempty"`
	DNS    bool              `json:"dns,omitempty"`
	Domain string            `json:"domain,omitempty" doc:"Where the VPC's names are, if it has DNS."`
	Hosts  map[string]string `json:"hosts,omitempty"`
}

// SubnetRequest creates a subnet.
type SubnetRequest struct {
	Name         string   `json:"name"`
	VPC          string   `json:"vpc"`
	CIDR         string   `json:"cidr" example:"10.20.1.0/24"`
	InterfaceIP  string   `json:"interface_ip,omitempty" doc:"The subnet's router, DHCP server and way to the metadata. In vxlan mode it defaults to the first address."`
	Mode         string   `json:"mode,omitempty" enum:"vxlan,bridge,public_ip" doc:"Defaults to vxlan."`
	VXLANID      int      `json:"vxlan_id,omitempty" doc:"Allocated if omitted. It must be the same on every host of the VPC."`
	IfaceType    string   `json:"iface_type,omitempty" doc:"A key of interfaces in the agent's configuration."`
	DefaultRoute bool     `json:"default_route,omitempty" doc:"Send guests' default route to gateway, or else to the host's, instead of to interface_ip."`
	Gateway      string   `json:"gateway,omitempty"`
	MTU          int      `json:"mtu,omitempty" doc:"Defaults to what the uplink can carry, up to 1500."`
	DNS          []string `json:"dns,omitempty" doc:"Name servers to give to guests."`
}

// Subnet is a subnet as the agent reports it.
type Subnet struct {
	Status
	VPC          string   `json:"vpc"`
	Mode         string   `json:"mode"`
	VXLANID      int      `json:"vxlan_id"`
	LocalIface   string   `json:"local_iface"`
	InterfaceIP  string   `json:"interface_ip"`
	CIDR         string   `json:"cidr"`
	DefaultRoute bool     `json:"default_route"`
	Gateway      string   `json:"gateway"`
	MTU          int      `json:"mtu"`
	DNS          []string `json:"dns,omitempty"`
	Bridge       string   `json:"bridge" doc:"Its link in the VPC's namespace."`
	DHCPSocket   string   `json:"dhcp_socket"`
}
