//go:build linux

package doctor

import (
	"context"
	_ "embed"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"drover/api/host"
	"drover/internal/doctor"
)

//go:embed guest.sh
var guestScript string

// guestFacts are the answers of guest.sh. One is nil if the guest lacks the program that finds it out.
type guestFacts struct{ addresses, route, metadata, instance, previous, result []string }

func parseFacts(output string) (facts guestFacts) {
	places := map[string]*[]string{
		"addresses": &facts.addresses, "route": &facts.route, "meta-data": &facts.metadata,
		"instance": &facts.instance, "previous": &facts.previous, "result": &facts.result,
	}
	for line := range strings.Lines(output) {
		if words := strings.Fields(line); len(words) > 0 && places[words[0]] != nil {
			*places[words[0]] = words[1:]
		}
	}
	return facts
}

func inGuest(vm host.VM, argv ...string) string {
	return doctor.Command(append([]string{"drover", "vm", "exec", vm.Name, "--"}, argv...)...)
}

func (e *examination) checkGuest(ctx context.Context, vm host.VM, router string, silent bool) {
	answer, err := e.api.Exec(ctx, vm.Ref(), host.ExecRequest{Argv: []string{"/bin/sh", "-c", guestScript, "drover-doctor", metadataIP}})
	logs := doctor.Command("drover", "vm", "logs", vm.Name)
	switch {
	case err != nil && silent:
		e.Fail("guest", "it has sent no packet and runs no guest agent: it is still booting, or has nothing to boot", logs+"  # check its first disk, and uefi")
	case err != nil:
		e.Warn("guest", "its address and cloud-init cannot be checked: "+err.Error(), logs+"  # if it has booted, install qemu-guest-agent in it")
	default:
		facts := parseFacts(answer.Stdout)
		e.checkGuestNetwork(vm, router, facts)
		e.checkCloudInit(vm, facts)
	}
}

func (e *examination) checkGuestNetwork(vm host.VM, router string, facts guestFacts) {
	if facts.addresses == nil || facts.metadata == nil {
		e.Warn("guest", "not all of its network can be checked", "# install iproute2, and curl or wget, in the image")
	}
	for _, nic := range vm.Interfaces {
		if slices.ContainsFunc(facts.addresses, func(word string) bool { return strings.HasPrefix(word, nic.IP+"/") }) {
			e.OK("guest", "it holds "+nic.IP)
		} else if facts.addresses != nil {
			e.Fail("guest", "it does not hold "+nic.IP+": it has not asked for DHCP, or uses another MAC than "+nic.MAC,
				doctor.Command("drover", "vm", "reboot", vm.Name)+"  # with DHCP on for that NIC")
		}
	}
	served := slices.ContainsFunc(facts.metadata, func(word string) bool { return strings.Trim(word, `"'`) == vm.InstanceID })
	switch {
	case served:
		e.OK("guest", "it reaches the metadata of instance "+vm.InstanceID)
	case facts.route != nil && !slices.Contains(facts.route, router):
		e.Fail("guest", "it has no route to "+metadataIP+" via "+router+": it has a static address, or ignores DHCP option 121",
			inGuest(vm, "ip", "route", "replace", metadataIP+"/32", "via", router))
	case facts.metadata != nil:
		e.Fail("guest", "it does not get its metadata from "+metadataIP, repairFix+"\n# if that is not it, look at the guest's firewall")
	}
}

func (e *examination) checkCloudInit(vm host.VM, facts guestFacts) {
	var result struct{ V1 struct{ Errors []string } }
	finished := json.Unmarshal([]byte(strings.Join(facts.result, " ")), &result) == nil
	instance, status := strings.Join(facts.instance, " "), inGuest(vm, "cloud-init", "status", "--long")
	switch chosen := !strings.HasSuffix(vm.InstanceID, vm.ID); {
	case vm.WarmImage != "":
		e.OK("cloud-init", "it does not run in a VM that is restored from a warm image")
	case facts.instance == nil:
		e.Warn("cloud-init", "the guest does not have it, so user-data, the key and the password are not applied", "apt install cloud-init  # in the image")
	case !finished:
		e.Fail("cloud-init", "it has no result: it is still running, is disabled, or lacks NoCloud in its datasource_list", status)
	case instance != vm.InstanceID:
		e.Fail("cloud-init", fmt.Sprintf("it ran as instance %q, not %s, so it did not read this metadata", instance, vm.InstanceID), status+"  # put NoCloud in its datasource_list")
	case len(result.V1.Errors) > 0:
		e.Fail("cloud-init", "it reports errors: "+strings.Join(result.V1.Errors, "; "), status+"  # correct the user-data")
	case chosen && slices.Equal(facts.previous, facts.instance):
		e.Warn("cloud-init", "the request set instance_id "+instance+", which this disk had seen before this boot, so user-data was not applied again",
			inGuest(vm, "cloud-init", "clean", "--reboot")+"  # or leave instance_id out")
	default:
		e.OK("cloud-init", "it has applied instance "+instance)
	}
}
