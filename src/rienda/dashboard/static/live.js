// Keeps a page up to date by fetching it again and changing only what differs. Every page works without this.
{
  const EVERY_MS = 3000;
  const TYPING_MS = 200;
  const live = document.getElementById("live");
  let latest = 0;
  let typing;

  const callbacks = {
    beforeAttributeUpdated: (name) => name !== "open",
    beforeNodeMorphed(old, fresh) {
      if (old.dataset?.chart && fresh.dataset.chart) {
        old.dataset.chart = fresh.dataset.chart;
        return false;
      }
      if (!old.matches?.("input[id]")) return true;
      old.placeholder = fresh.placeholder; // what was typed stays
      return false;
    },
  };

  const paused = () => live.getAttribute("aria-pressed") === "false";

  function showState(reached) {
    if (!live) return;
    live.classList.toggle("bad", !reached);
    live.textContent = reached ? (paused() ? "Paused" : "Live") : "Offline";
  }

  async function refresh() {
    const mine = ++latest;
    let response, text;
    try {
      response = await fetch(location.href, { signal: AbortSignal.timeout(10000) });
      text = await response.text();
    } catch {
      return showState(false);
    }
    if (mine !== latest) return;
    if (response.status === 401) return location.reload();
    const page = new DOMParser().parseFromString(text, "text/html");
    const whole = response.status < 500 && Boolean(page.getElementById("main"));
    showState(whole);
    if (!whole) return;
    document.title = page.title;
    for (const id of ["nav", "main"]) Idiomorph.morph(document.getElementById(id), page.getElementById(id), { callbacks });
    document.dispatchEvent(new Event("rienda:refreshed"));
  }

  // Nothing may move while someone selects text, or is about to press Approve.
  const busy = () => !getSelection().isCollapsed || document.querySelector(".item .buttons:hover");

  async function keepUp() {
    if (!paused() && !busy()) await refresh();
    setTimeout(keepUp, EVERY_MS);
  }

  if (live) {
    setTimeout(keepUp, EVERY_MS);
    live.addEventListener("click", () => {
      live.setAttribute("aria-pressed", paused());
      showState(true);
    });
  }

  // An action's notice is shown once.
  const address = new URL(location);
  address.searchParams.delete("done");
  history.replaceState(null, "", address);

  document.addEventListener("input", ({ target: { form } }) => {
    if (!form?.hasAttribute("data-instant")) return;
    clearTimeout(typing);
    typing = setTimeout(() => {
      const fields = [...new FormData(form)].filter(([, value]) => value);
      history.replaceState(null, "", `?${new URLSearchParams(fields)}`);
      refresh();
    }, TYPING_MS);
  });

  document.addEventListener("submit", (event) => {
    const question = event.target.dataset.confirm;
    if (question && !confirm(question)) event.preventDefault();
  });

  document.addEventListener("keydown", (event) => {
    const search = document.getElementById("search");
    if (event.key !== "/" || !search || event.target.matches("input")) return;
    event.preventDefault();
    search.focus();
  });
}
