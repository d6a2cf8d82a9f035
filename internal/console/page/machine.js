import { byID, el, fill, link, pill, view } from "./dom.js";
import { follow } from "./live.js";

export function showMachine() {
  const panel = byID("machine");
  let id;
  const refresh = follow([panel], () => id && "api/machine?" + new URLSearchParams({ id }), draw);
  function route() {
    if (id === view().machine) return;
    id = view().machine;
    panel.hidden = !id;
    fill(byID("timeline"));
    refresh({ forget: true });
  }
  function close(event) {
    event.preventDefault();
    history.pushState(null, "", link({ machine: "" }));
    route();
  }
  byID("close").addEventListener("click", close);
  addEventListener("keydown", (event) => event.key === "Escape" && id && close(event));
  addEventListener("hashchange", route);
  route();
}

function duration(seconds = 0) {
  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  return seconds < 120 ? `${seconds.toFixed(1)} s` : `${(seconds / 60).toFixed(1)} min`;
}

function draw({ machine, events }) {
  const facts = { Type: machine.type, Zone: machine.zone, Cluster: machine.cluster, VM: machine.vm };
  fill(byID("timeline"),
    el("p.id", machine.id), pill(machine.state),
    el("dl", Object.entries(facts).filter(([, value]) => value).map(([name, value]) => [el("dt", name), el("dd", value)])),
    machine.error && el("p.error", machine.error),
    el("h3", "Timeline, latest first"),
    events ? el("ol", events.toReversed().map((event) => entry(event, machine))) : el("p.note", "Nothing has finished yet."));
}

function entry(event, machine) {
  const step = ({ name, seconds = 0, failed }) => el(failed ? "div.step.failed" : "div.step",
    el("span", name, failed && " (failed)"),
    el("div", el("i", { style: { width: `${Math.min(100, (100 * seconds) / event.seconds) || 0}%` } })),
    el("span.note", duration(seconds)));
  return el(event.error ? "li.failed" : "li",
    el("div.event", el("b", event.what), el("span.note", new Date(event.began).toLocaleString()), el("span", duration(event.seconds))),
    event.machine_id !== machine.id && el("p.note", event.machine_id),
    event.detail && el("p.note", event.detail),
    event.steps?.map(step),
    event.error && el("p.error", event.error));
}
