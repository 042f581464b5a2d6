// Ranking by dragging or by keyboard, and a draft that outlives a reload or a lost connection.
const form = document.querySelector("form");
const list = document.getElementById("ranking");
const saved = document.getElementById("saved");
const unsent = `draft ${location.pathname} ${list ? "ranking" : "expectation"}`;
const fields = () => new URLSearchParams(new FormData(form));
let timer = null;

function changed() {
  localStorage.setItem(unsent, fields());
  saved.textContent = "Saving…";
  timer ??= setTimeout(save, 1000);
}

async function save() {
  const body = fields();
  const ok = await fetch(`${form.action}/draft`, { method: "POST", body }).then((reply) => reply.ok, () => false);
  const current = ok && String(body) === String(fields());
  if (current) localStorage.removeItem(unsent);
  saved.textContent = current ? "Saved" : ok ? "Saving…" : "No connection. Your answers are kept in this browser.";
  timer = current ? null : setTimeout(save, ok ? 1000 : 3000);
}

function move(row, places) {
  const rows = [...list.children];
  const other = rows[rows.indexOf(row) + places];
  if (!other || other === row) return;
  const focused = document.activeElement;
  other[places < 0 ? "before" : "after"](row);
  focused.focus({ preventScroll: true });
  form.elements.order.value = [...list.children].map((one) => one.dataset.letter).join("");
  changed();
}

if (list) {
  list.addEventListener("click", ({ target }) => target.dataset.move && move(target.closest("li"), +target.dataset.move));
  list.addEventListener("keydown", (event) => {
    const places = { ArrowUp: -1, ArrowDown: 1 }[event.key];
    if (!places) return;
    event.preventDefault();
    move(event.target.closest("li"), places);
  });
  list.addEventListener("dragstart", (event) => {
    event.dataTransfer.setData("application/x-rollout", "");
    event.target.closest("li").classList.add("dragged");
  });
  list.addEventListener("dragover", (event) => {
    const rows = [...list.children];
    const [row, over] = [list.querySelector(".dragged"), event.target.closest("li")];
    event.preventDefault();
    if (row && over) move(row, rows.indexOf(over) - rows.indexOf(row));
  });
  list.addEventListener("drop", (event) => event.preventDefault());
  list.addEventListener("dragend", () => list.querySelector(".dragged")?.classList.remove("dragged"));
}

if (form) {
  form.addEventListener("input", changed);
  if (localStorage.getItem(unsent)) {
    for (const [name, text] of new URLSearchParams(localStorage.getItem(unsent))) form.elements[name].value = text;
    changed();
  }
  for (const letter of list ? form.elements.order.value : "") list.append(list.querySelector(`[data-letter=${letter}]`));
}
