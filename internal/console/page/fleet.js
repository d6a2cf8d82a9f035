import { byID, el, fill, link, number, pill, tint, view } from "./dom.js";
import { follow } from "./live.js";

const sum = (numbers) => numbers.reduce((a, b) => a + (b ?? 0), 0);
const naturally = new Intl.Collator("en", { numeric: true }).compare; // pve2 before pve10
const only = (filter) => link({ zone: "", state: "", offset: "", ...filter });
const machineLink = (m) => el("a.id", { href: link({ machine: m.id }) }, m.id);

export function showFleet() {
  const panels = [byID("fleet"), byID("machines")];
  for (const panel of panels) panel.hidden = false;
  const refresh = follow(panels, () => "api/fleet?" + new URLSearchParams(view()), draw);
  const search = byID("search");
  search.value = view().text ?? "";
  search.addEventListener("input", () => {
    history.replaceState(null, "", link({ text: search.value, offset: "" }));
    refresh();
  });
  addEventListener("hashchange", () => {
    search.value = view().text ?? "";
    refresh();
  });
  byID("fleet").addEventListener("click", ({ target }) => {
    if (target.closest("a:not(.id)")) byID("machines").scrollIntoView({ block: "nearest" });
  });
}

function draw(fleet) {
  const total = (state) => sum(Object.values(fleet.zones).map((counts) => counts[state]));
  fill(byID("totals"), fleet.states.map((state) =>
    el(total(state) ? "a.card.total" : "a.card.total.none", tint(state), { href: only({ state }) },
      el("b", number(total(state))), el("span", state.toLowerCase()))));
  fill(byID("zones"), Object.keys(fleet.zones).sort(naturally).map((zone) => zoneRow(zone, fleet.zones[zone], fleet.states)));
  fill(byID("failures"),
    fleet.failures.map((m) => el("div.failure", machineLink(m), el("p.error", m.error))),
    !fleet.failures.length && el("p.note", "None at present."),
    total("FAILED") > fleet.failures.length && el("a", { href: only({ state: "FAILED" }) }, `All ${number(total("FAILED"))} failures`));
  drawMachines(fleet);
}

function zoneRow(zone, counts, states) {
  const all = sum(Object.values(counts));
  const [free, ...used] = states;
  const segment = (state) => {
    const label = `${number(counts[state])} ${state.toLowerCase()}`;
    return el("a", tint(state), { href: only({ zone, state }), title: label, ariaLabel: label, style: { flexGrow: counts[state] } });
  };
  return el("div.zone",
    el("a", { href: only({ zone }) }, zone),
    el("div.bar", [...used, free].filter((state) => counts[state]).map(segment)),
    el("span.note", `${number(all - (counts[free] ?? 0))} of ${number(all)}`));
}

function drawMachines({ machines, matching, offset, page_size: size }) {
  fill(byID("filters"), ["zone", "state"].filter((key) => view()[key]).map((key) =>
    el("a.tag", { href: link({ [key]: "", offset: "" }), title: "Remove this filter" }, `${key}: ${view()[key]} ×`)));
  fill(byID("rows"), el("table",
    el("thead", el("tr", ["Machine", "State", "Type", "Zone", "Cluster", "VM", "Error"].map((name) => el("th", name)))),
    el("tbody", machines.map((m) => el("tr",
      [machineLink(m), pill(m.state), m.type, m.zone, m.cluster, m.vm].map((cell) => el("td", cell)), el("td.error", m.error))))));
  fill(byID("pages"),
    el("span.note", matching ? `${number(offset + 1)}–${number(offset + machines.length)} of ${number(matching)}` : "No machine matches."),
    offset > 0 && el("a", { href: link({ offset: offset - size }) }, "Previous"),
    offset + size < matching && el("a.next", { href: link({ offset: offset + size }) }, "Next"));
}
