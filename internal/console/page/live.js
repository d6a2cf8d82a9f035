const interval = 1000;
const patience = 8000;

export async function ask(path) {
  let reply;
  try {
    reply = await fetch(path, { signal: AbortSignal.timeout(patience) });
  } catch {
    throw new Error("drover console does not answer");
  }
  const body = await reply.json();
  if (!reply.ok) throw new Error(body.error);
  return body;
}

// follow keeps panels drawn from path(), which may be empty for a pause. When asking fails, the panels
// fade and the first says why, and how old they are. It returns a function that asks again at once.
export function follow(panels, path, draw) {
  const status = panels[0].querySelector(".status");
  let timer, seenAt, latest = 0;

  function mark(health, text) {
    for (const panel of panels) {
      panel.dataset.health = health;
      panel.toggleAttribute("data-drawn", Boolean(seenAt));
    }
    if (status.textContent !== text) status.textContent = text;
  }
  const age = () => (seenAt ? ` Below is how it stood at ${seenAt.toLocaleString()}.` : "");

  async function refresh() {
    clearTimeout(timer);
    const turn = ++latest;
    if (document.hidden || !path()) return mark("waiting", "loading");
    try {
      const answer = await ask(path());
      if (turn !== latest) return;
      draw(answer);
      seenAt = new Date();
      mark("live", "live");
    } catch (error) {
      if (turn !== latest) return;
      mark("stale", `Not live: ${error.message}.${age()}`);
    }
    timer = setTimeout(refresh, interval);
  }

  document.addEventListener("visibilitychange", refresh);
  mark("waiting", "loading");
  refresh();
  return ({ forget } = {}) => {
    if (forget) {
      seenAt = undefined;
      mark("waiting", "loading");
    }
    refresh();
  };
}
