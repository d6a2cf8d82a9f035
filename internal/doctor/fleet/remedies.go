// Package fleet is the checks of `drover doctor` that are the same for every backend.
package fleet

import "drover/internal/doctor"

// remedies are for the errors of transitions, the more specific first.
var remedies = []doctor.Remedy{
	{Phrase: "has been disabled", Fix: "# allow guest-exec and guest-exec-status in the template's /etc/sysconfig/qemu-ga"},
	{Phrase: "locate template VMID", Fix: "qm list  # correct --template-vmid, or add the template to the pool"},
	{Phrase: "Permission check failed", Fix: "drover setup proxmox --help  # grant the privilege on the path that the error names"},
	{Phrase: "wait for guest agent", Fix: "apt install qemu-guest-agent && systemctl enable qemu-guest-agent  # in the template or image"},
	{Phrase: "the guest rebooted", Fix: "# do not reboot the guest from the bootstrap hook"},
	{Phrase: "outcome is unknown", Fix: "kubectl get nodes  # if it has joined all the same, drain it first"},
	{Phrase: "run bootstrap on guest", Fix: "# the hook failed, and its last words are above: fix the blob, --bootstrap-exec, or what the template lacks"},
	{Phrase: `(NotFound): nodes "`, Fix: "kubectl get nodes  # if the node has another name than its host, set --node-name-command"},
	{Phrase: "to be ready", Fix: "journalctl -u kubelet  # in the guest; look at the CNI too, or set --ready-command"},
	{Phrase: "drain guest", Fix: "kubectl get poddisruptionbudgets --all-namespaces  # relax the one that holds the pods, or raise --drain-timeout"},
	{Phrase: "vanished", Fix: "pvesh get /cluster/tasks  # or the agent's log: find what removed the VM"},
	{Phrase: "no room", Fix: "# raise the agent's capacity, or lower count in --offerings"},
	{Phrase: "start VM", Fix: "qm start VMID  # on its node, to see why: memory and storage are the usual causes. On a host: drover-agent doctor VM"},
}

func fixFor(failure string) string {
	return doctor.FixFor(failure, remedies, "# look at the node's tasks and storage, or run drover-agent doctor on the host")
}
