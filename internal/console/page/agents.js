import { byID, el, fill, pill, tint } from "./dom.js";
import { follow } from "./live.js";

// A closed host is not asked, which keeps a long hosts file cheap.
const openAtFirst = 4;

export function showAgents(zones) {
  zones.forEach((zone, i) => {
    const picture = el("div.body.picture");
    const panel = el("details.agent", { open: i < openAtFirst },
      el("summary.heading", el("h2", "Host ", el("span", zone)), el("span.status", { role: "status" })), picture);
    byID("agents").append(panel);
    const path = () => panel.open && "api/agent?" + new URLSearchParams({ zone });
    panel.addEventListener("toggle", follow([panel], path, (topology) => fill(picture, draw(topology))));
  });
}

const problems = ({ error, drift = [] }) => [error, ...drift].filter(Boolean).map((text) => el("p.error", text));
const unlessRunning = ({ state }) => state !== "running" && pill(state);

function draw({ vpcs = [], subnets = [], vms = [], port_forwards: forwards = [], floating_ips: floating = [] }) {
  const door = (mapping, text) => [el("span.tag", text), unlessRunning(mapping), problems(mapping)];
  const vmNode = (vm, nic) => el("div.vm", tint(vm.state),
    el("div.title", el("b", vm.name), pill(vm.state)),
    el("p.id", nic.ip),
    el("p.note", `${vm.cpus} vCPU, ${vm.memory} MiB`),
    nic.primary && [
      forwards.filter((f) => f.vm === vm.name).map((f) => door(f, `${f.protocol} ${f.host_port} → ${f.port}`)),
      floating.filter((f) => f.vm === vm.name).map((f) => door(f, f.ip))],
    nic.security_groups?.map((group) => el("span.tag", `group ${group}`)),
    problems(vm));
  const subnetNode = (subnet) => el("div.subnet",
    el("div.title.wire", el("b", subnet.name), el("span.id", subnet.cidr), el("span.note", subnet.mode), unlessRunning(subnet)),
    problems(subnet),
    el("div.vms", vms.map((vm) => vm.interfaces.filter((nic) => nic.subnet === subnet.name).map((nic) => vmNode(vm, nic)))));
  const vpcNode = (vpc) => el("div.card.vpc",
    el("div.title", el("span.note", "VPC"), el("b", vpc.name), el("span.id", vpc.cidr), unlessRunning(vpc),
      vpc.nat && el("span.tag", "NAT"), vpc.dns && el("span.tag", "DNS"),
      vpc.peers && el("span.tag", { title: vpc.peers.join(", ") }, `peers: ${vpc.peers.length}`)),
    problems(vpc),
    el("div.subnets", subnets.filter((subnet) => subnet.vpc === vpc.name).map(subnetNode)));
  return vpcs.length ? vpcs.map(vpcNode) : el("p.note", "This host has no VPC.");
}
