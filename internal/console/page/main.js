import { showAgents } from "./agents.js";
import { byID, el } from "./dom.js";
import { showFleet } from "./fleet.js";
import { ask } from "./live.js";
import { showMachine } from "./machine.js";

try {
  const sources = await ask("api/sources");
  byID("source").textContent = sources.provider;
  if (sources.provider) {
    showFleet();
    showMachine();
  }
  showAgents(sources.agents);
} catch (error) {
  byID("agents").append(el("p.error", `${error.message}; reload the page.`));
}
