// Pages work without this. It adds live updates, the charts' pointer and the keys.
const one = (selector, root = document) => root.querySelector(selector);
const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const log = one("meta[name=log]");
let edited = false;

async function follow() {
  const started = performance.now();
  try {
    if (!document.hidden) await refresh();
  } catch {
    Object.assign(one("#state"), { textContent: "no connection", className: "badge push bad" });
    log.content = "";
  }
  // A slow page asks less often, so that watching a run takes little from it.
  setTimeout(follow, Math.max(2000, 10 * (performance.now() - started)));
}

async function fetchAgain() {
  const answer = await fetch(location.href);
  return answer.ok ? new DOMParser().parseFromString(await answer.text(), "text/html") : null;
}

async function finishSearch() {
  for (let fresh; one("#searching") && (fresh = await fetchAgain()); ) one("#found").replaceWith(one("#found", fresh));
}

async function refresh() {
  if ((await (await fetch(log.dataset.source)).json()) === log.content) return;
  const fresh = await fetchAgain();
  const busy = edited || !getSelection().isCollapsed || document.activeElement.closest("form");
  if (!fresh || busy) return;
  for (const details of all("details[id]")) {
    const same = fresh.getElementById(details.id);
    if (same) same.open = details.open;
  }
  const scrolled = all("main .tall, main .scroll").map((box) => [box.scrollLeft, box.scrollTop]);
  for (const part of ["main", ".top"]) one(part).replaceWith(one(part, fresh));
  all("main .tall, main .scroll").forEach((box, at) => scrolled[at] && box.scrollTo(...scrolled[at]));
  log.content = one("meta[name=log]", fresh).content;
}

function pointAt(event) {
  const svg = event.target.closest(".curve svg");
  if (!svg) return null;
  const figure = svg.parentElement;
  const { x } = new DOMPoint(event.clientX, event.clientY).matrixTransform(svg.getScreenCTM().inverse());
  const [cx, cy, step, value] = JSON.parse(figure.dataset.points).reduce((best, point) =>
    Math.abs(point[0] - x) < Math.abs(best[0] - x) ? point : best,
  );
  one("circle", svg).setAttribute("cx", cx);
  one("circle", svg).setAttribute("cy", cy);
  one("output", figure).textContent = `${value} at ${step}`;
  return `${figure.dataset.steps}/${step}`;
}

document.addEventListener("pointermove", pointAt);
document.addEventListener("input", () => (edited = true));
document.addEventListener("change", ({ target }) => target.matches(".filters select") && target.form.requestSubmit());
document.addEventListener("click", (event) => {
  const step = pointAt(event);
  if (step) location.assign(step);
  if (event.target.matches("[data-fold]")) {
    const open = !one(".turn details[open]");
    for (const details of all(".turn details")) details.open = open;
  }
});
document.addEventListener("keydown", (event) => {
  const { key, target } = event;
  if (key === "Enter" && (event.ctrlKey || event.metaKey)) return target.form?.requestSubmit();
  if (target.form || event.ctrlKey || event.metaKey || event.altKey) return;
  if (key === "j" || key === "k") one(`a[rel=${key === "j" ? "next" : "prev"}]`)?.click();
  if (key === "/" && one("[type=search], textarea")) {
    event.preventDefault();
    one("[type=search], textarea").focus();
  }
});
finishSearch();
if (log.dataset.follow) setTimeout(follow, 2000);
