package proxmox

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"drover/internal/doctor"
	"drover/internal/provider"
	"drover/internal/pve"
)

// Remedies are for failures in reaching the API.
var Remedies = []doctor.Remedy{
	{Phrase: "fingerprint does not match", Fix: "openssl x509 -noout -fingerprint -sha256 -in /etc/pve/local/pve-ssl.pem  # on the node; pin what it prints"},
	{Phrase: "proxmox-ca-file", Fix: "scp root@NODE:/etc/pve/pve-root-ca.pem .  # name it in --proxmox-ca-file, and use the node's own name in the URL"},
	{Phrase: "refused the API token", Fix: "pveum user token list USER@REALM  # is it there, and unexpired? If its secret is lost, remove it and add it again"},
	{Phrase: "--proxmox-token", Fix: "drover setup proxmox --help  # makes a token for --proxmox-token-id and --proxmox-token-file"},
	{Phrase: "--proxmox-", Fix: "drover provider --help  # correct the flag"},
	{Phrase: "needs 8 or later", Fix: "pve7to8  # then upgrade the cluster"},
}

func apiFix(err error) string {
	return doctor.FixFor(err.Error(), Remedies, "systemctl status pveproxy pve-cluster  # on the node; and check --proxmox-api-url")
}

// Diagnose is the start-up check, and what is too slow or too strict for it. It only reads.
func (b *Backend) Diagnose(ctx context.Context, offerings []provider.Offering, report *doctor.Report) {
	c := b.newCheckup(report)
	err := c.run(ctx, offerings)
	if err == nil {
		report.OKUnlessFaulted("api", fmt.Sprintf("Proxmox VE %d: each URL's certificate is trusted, and the token is accepted", c.version))
		report.OKUnlessFaulted("nodes", "the cluster has "+strings.Join(slices.Sorted(maps.Keys(c.listing.nodes)), ", "))
		err = c.diagnose(ctx, offerings)
	}
	if err != nil {
		report.Fail("api", err.Error(), apiFix(err))
	}
}

func (c *checkup) diagnose(ctx context.Context, offerings []provider.Offering) error {
	if err := c.diagnosePool(ctx); err != nil {
		return err
	}
	for _, offering := range offerings {
		if src, found := c.templates[templateFor(offering.Type, offering.Zone)]; found {
			c.diagnoseTemplate(src, offering)
		}
	}
	usages, err := retryBriefly(ctx, func() ([]pve.Usage, error) { return c.api.Usages(ctx) })
	if err != nil {
		return err
	}
	c.diagnoseCapacity(offerings, usages)
	c.diagnoseVMs()
	c.report.OKUnlessFaulted("privileges", fmt.Sprintf("the token has what it needs on each of the %d paths checked", len(c.granted)))
	return nil
}

func (c *checkup) diagnosePool(ctx context.Context) error {
	name := c.config.Pool
	if name == "" {
		return nil
	}
	if visible, err := c.has(ctx, "Pool.Audit", "/pool/"+name); !visible {
		return err
	}
	pools, err := c.api.Pools(ctx)
	if err == nil && slices.Contains(pools, pve.Pool{Name: name}) {
		c.report.OK("pool", name+" exists")
	} else if err == nil {
		c.report.Fail("pool", fmt.Sprintf("pool %q does not exist", name), pveum("pool", "add", name))
	}
	return err
}

func (c *checkup) diagnoseTemplate(src source, offering provider.Offering) {
	id, kind := src.at.ID, "linked"
	if c.isFullClone(src) {
		kind = "full"
	}
	c.report.OK("template", fmt.Sprintf("%d is on %s, and its clones are %s", id, src.at.Node, kind))
	if !src.config.AgentEnabled {
		c.report.Warn("guest agent", fmt.Sprintf("template %d has the agent turned off, so it may lack qemu-guest-agent; clones get it turned on", id),
			fmt.Sprintf("qm set %d --agent 1\ndrover doctor --deep  # with the same flags; tries the guest agent", id))
	}
	if src.config.Lock != "" {
		c.report.Fail("template", fmt.Sprintf("template %d is locked (%s), so it cannot be cloned", id, src.config.Lock),
			fmt.Sprintf("qm unlock %d  # if no task is at work on it", id))
	}
	if _, ok := src.config.BootDisk(); !ok {
		c.report.Fail("template", fmt.Sprintf("template %d has no boot disk", id), fmt.Sprintf("qm config %d  # attach one, and put it in the boot order", id))
	}
	for _, node := range []string{src.at.Node, offering.Zone} {
		name := c.cloneStorage(src)
		if row, visible := c.listing.storages[nodeStorage{node, name}]; visible && c.listing.nodes[node] && row.Status != "available" {
			c.report.Fail("storage", fmt.Sprintf("storage %s is not active on node %s", name, node), doctor.Command("pvesm", "status", "--storage", name)+"  # on that node")
		}
	}
}

func (c *checkup) cloneStorage(src source) string {
	if c.config.Storage != "" {
		return c.config.Storage
	}
	disk, _ := src.config.BootDisk()
	return disk.Storage
}

func (c *checkup) diagnoseVMs() {
	for _, id := range slices.Sorted(maps.Keys(c.listing.guests)) {
		row := c.listing.guests[id]
		tagged := func(prefix string) bool {
			return slices.ContainsFunc(pve.SplitTags(row.Tags), func(tag string) bool { return strings.HasPrefix(tag, machineTag(prefix)) })
		}
		switch {
		case strings.Contains(row.Name, doctor.ThrowawayPrefix):
			c.report.Warn("vms", fmt.Sprintf("VM %s/%d is a throwaway of drover doctor --deep", row.Node, id),
				fmt.Sprintf("qm stop %d && qm destroy %[1]d --purge  # unless that doctor still runs", id))
		case tagged(c.config.Label+"/") && row.Status == "stopped":
			c.report.Warn("vms", fmt.Sprintf("VM %s/%d is stopped; it keeps its slot, and is started before its next Configure or Drain", row.Node, id),
				fmt.Sprintf("qm start %d  # if it is a cluster's node now", id))
		}
	}
}

const (
	offlineFix = "pvecm status  # bring the node back, or take it out of --offerings"
	storageFix = "pvesm status --content images  # on each node; name one that they share in --proxmox-storage"
)

func (c *checkup) templateFix(template int) string {
	fix := "pvesh get /cluster/resources --type vm  # if it is not listed, correct --template-vmid or template_vmid; otherwise:\n"
	if c.config.Pool == "" {
		return fix + c.grantFix(fmt.Sprint("/vms/", template))
	}
	return fix + pveum("pool", "modify", c.config.Pool, "--vms", fmt.Sprint(template))
}
