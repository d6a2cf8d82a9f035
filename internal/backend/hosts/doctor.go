package hosts

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"drover/api/host"
	"drover/internal/doctor"
	"drover/internal/provider"
)

const onHostFix = "drover-agent doctor  # on that host"

var remedies = []doctor.Remedy{
	{Phrase: "x509:", Fix: "# name the CA of the agent's api.tls.cert in its ca_file in --hosts, and use a name in url that is on the certificate"},
	{Phrase: "remote error: tls", Fix: "# give the agent a cert_file and key_file in --hosts that its api.tls.client_ca signed"},
	{Phrase: "token", Fix: "scp root@HOST:/var/lib/drover/token TOKEN_FILE  # the agent's api.token_file, to its token_file in --hosts"},
}

// Diagnose says whether each agent could serve its offerings. Unlike Check, it only reads.
func (b *Backend) Diagnose(ctx context.Context, offerings []provider.Offering, report *doctor.Report) {
	for _, offering := range offerings {
		_, _, err := b.file.imageOf(offering.Type)
		report.Passes("images", err, "# set image in --instance-types to a key of images in --hosts")
	}
	reports := make([]doctor.Report, len(b.agents))
	failures := b.askAll(ctx, func(ctx context.Context, i int, a *agent) error {
		elsewhere := func(o provider.Offering) bool { return o.Zone != a.Zone }
		return zoneCheck{b, a, &reports[i], "zone " + a.Zone}.run(ctx, slices.DeleteFunc(slices.Clone(offerings), elsewhere))
	})
	for i, a := range b.agents {
		for _, finding := range reports[i].Findings {
			report.Add(finding)
		}
		if err := failures[i]; err != nil {
			report.Fail("zone "+a.Zone, err.Error(), doctor.FixFor(err.Error(), remedies, onHostFix))
		}
	}
}

type zoneCheck struct {
	backend *Backend
	agent   *agent
	report  *doctor.Report
	name    string
}

// run takes the offerings of its own zone.
func (z zoneCheck) run(ctx context.Context, offerings []provider.Offering) error {
	api, network := z.agent.api, z.backend.file.Network
	subnets, err := api.Subnets().List(ctx)
	if err != nil {
		return err
	}
	z.report.OK(z.name, z.agent.URL+" answers, and accepts the credentials")
	for _, subnet := range subnets {
		if subnet.Name != network.Subnet && network.VXLANID != 0 && subnet.VXLANID == network.VXLANID {
			z.report.Fail(z.name, fmt.Sprintf("vxlan_id %d is in use by subnet %s", subnet.VXLANID, subnet.Name), "# set another network.vxlan_id in --hosts")
		}
	}
	if err := diagnose(ctx, z, api.VPCs(), "vpc", network.VPC, network.vpcDifferences); err != nil {
		return err
	}
	if err := diagnose(ctx, z, api.Subnets(), "subnet", network.Subnet, network.subnetDifferences); err != nil {
		return err
	}

	quota := 0
	for _, offering := range offerings {
		quota += offering.Count
		if want, _, err := z.backend.file.imageOf(offering.Type); err == nil {
			differences := func(image host.Image) []string { return differs("sha256", image.SHA256, want.SHA256) }
			if err := diagnose(ctx, z, api.Images(), "image", want.Name, differences); err != nil {
				return err
			}
		}
	}
	if room := z.addressesUpTo(quota); room < quota {
		z.report.Fail(z.name, fmt.Sprintf("addresses %s have room for %d VMs, and the quota is %d", z.agent.Addresses, room, quota),
			"# widen the agent's addresses in --hosts, or lower count in --offerings")
	}
	vms, err := api.VMs().List(ctx)
	if err != nil {
		return err
	}
	z.diagnoseVMs(vms)
	return z.diagnoseCapacity(ctx, offerings, vms)
}

func (z zoneCheck) addressesUpTo(limit int) (n int) {
	network, addresses := z.backend.file.Network, z.agent.Addresses
	for ip := addresses.First; n < limit && ip.IsValid() && !addresses.Last.Less(ip); ip = ip.Next() {
		if !slices.Contains([]string{network.CIDR.Addr().String(), network.InterfaceIP.String(), network.Gateway.String()}, ip.String()) && network.CIDR.Contains(ip.Next()) {
			n++
		}
	}
	return n
}

func (z zoneCheck) diagnoseVMs(vms []host.VM) {
	for _, vm := range vms {
		switch ours := vm.Labels[labelProvider] == z.backend.label; {
		case strings.HasPrefix(vm.Labels[labelMachine], doctor.ThrowawayPrefix):
			z.report.Warn(z.name, "VM "+vm.Name+" is a throwaway of drover doctor --deep", doctor.Command("drover", "vm", "delete", vm.Name)+"  # on that host, unless that doctor still runs")
		case ours && vm.State == host.Failed:
			z.report.Fail(z.name, "VM "+vm.Name+" is in error: "+vm.Error, doctor.Command("drover-agent", "doctor", vm.Name)+"  # on that host")
		case ours && vm.State == host.Stopped:
			z.report.Warn(z.name, "VM "+vm.Name+" is stopped; it keeps its slot, and is started before its next Configure or Drain",
				doctor.Command("drover", "vm", "start", vm.Name)+"  # on that host, if it is a cluster's node now")
		}
	}
}

// diagnose is what ensure would find.
func diagnose[Request any, Object host.Resource](
	ctx context.Context, z zoneCheck, c host.Collection[Request, Object], kind, name string, differences func(Object) []string,
) error {
	object, err := c.Get(ctx, host.Ref{Name: name})
	what, status := kind+" "+name, object.GetStatus()
	switch {
	case host.CodeOf(err) == host.CodeNotFound:
		z.report.OK(z.name, what+" is not there yet; the provider makes it")
	case err != nil:
		return err
	case len(differences(object)) > 0:
		z.report.Fail(z.name, what+" differs from --hosts: "+strings.Join(differences(object), "; "),
			doctor.Command("drover", kind, "delete", name)+"  # on that host; or change the file")
	case status.State == host.Failed:
		z.report.Fail(z.name, what+" is in error: "+status.Error, onHostFix)
	case len(status.Drift) > 0:
		z.report.Fail(z.name, what+" has drifted: "+strings.Join(status.Drift, "; "), onHostFix)
	default:
		z.report.OK(z.name, what+" is "+string(status.State))
	}
	return nil
}
