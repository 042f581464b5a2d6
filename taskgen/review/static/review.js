const element = (id) => document.getElementById(id);
const [caption, sheet, outline, message] = ["caption", "sheet", "box", "message"].map(element);
let busy = false;

function tell(text, tone) {
  Object.assign(message, { textContent: text, className: `notice ${tone}`, hidden: false });
}

// Sends a change, with the caption if that was edited, so that no typing is lost.
async function send(change, then) {
  if (busy) return false;
  if (caption.value !== caption.defaultValue) change.caption = caption.value;
  busy = true;
  try {
    const response = await fetch(location.pathname, { method: "POST", body: JSON.stringify(change) });
    if (!response.ok) throw new Error((await response.json()).error);
    caption.defaultValue = caption.value;
    then();
    return true;
  } catch (error) {
    tell(error instanceof TypeError ? "Nothing was saved: the server is not running." : error.message, "bad");
    return false;
  } finally {
    busy = false;
  }
}

const go = (id, change = {}) => send(change, () => location.assign(element(id).href));
element("accept").onclick = () => go("next", { decision: "accepted" });
element("reject").onclick = () => go("next", { decision: "rejected" });
for (const id of ["previous", "next"]) element(id).onclick = (event) => (event.preventDefault(), go(id));

caption.onkeydown = (event) => {
  if (event.key === "Escape") {
    caption.value = caption.defaultValue;
    caption.blur();
  } else if (event.key === "Enter" && !event.shiftKey && !event.isComposing) {
    event.preventDefault();
    send({}, () => (caption.blur(), tell("The caption is saved.", "good")));
  }
};

document.onkeydown = (event) => {
  if (event.target === caption || event.ctrlKey || event.metaKey || event.altKey || event.repeat) return;
  const clicked = { a: "accept", r: "reject", j: "next", k: "previous" }[event.key];
  const focused = { c: caption, b: outline }[event.key];
  if (clicked) element(clicked).click();
  if (focused) (event.preventDefault(), focused.focus());
};

if (sheet) {
  const size = JSON.parse(sheet.dataset.size);
  let saved = JSON.parse(sheet.dataset.box);
  let box;

  const show = (edges) => {
    const [x0, y0, x1, y1] = edges.map((edge, index) => Math.min(Math.max(edge, 0), size[index % 2]));
    box = [Math.min(x0, x1), Math.min(y0, y1), Math.max(x0, x1), Math.max(y0, y1)];
    const [left, top, width, height] = [box[0], box[1], box[2] - box[0], box[3] - box[1]].map(
      (length, index) => `${(100 * length) / size[index % 2]}%`,
    );
    Object.assign(outline.style, { left, top, width, height });
  };

  const redact = async () => {
    if (busy) return;
    tell("Redacting…", "muted");
    const done = await send({ box }, () => {
      saved = box;
      for (const image of [element("redacted"), element("gold")]) image.src = `${image.src.split("?")[0]}?${Date.now()}`;
      tell("The paper is redacted again, and the check passed.", "good");
    });
    if (!done) show(saved);
  };

  const pointAt = (event) => {
    const { left, top, width, height } = sheet.getBoundingClientRect();
    return [((event.clientX - left) / width) * size[0], ((event.clientY - top) / height) * size[1]];
  };

  // A drag moves the edges that it starts near, or the whole box from inside, or draws a new box from outside.
  sheet.onpointerdown = (down) => {
    if (busy || down.button) return;
    const start = pointAt(down);
    const grip = (7 * size[0]) / sheet.clientWidth;
    const on = start.every((at, axis) => box[axis] - grip < at && at < box[axis + 2] + grip);
    const near = box.map((edge, index) => Math.abs(edge - start[index % 2]) < grip);
    const moving = !on ? [false, false, true, true] : near.some(Boolean) ? near : [true, true, true, true];
    const from = on ? box : [...start, ...start];
    let dragged = false;
    sheet.setPointerCapture(down.pointerId);
    sheet.onpointermove = (move) => {
      const shift = pointAt(move).map((at, axis) => at - start[axis]);
      dragged ||= Math.hypot(...shift) > 2;
      if (dragged) show(from.map((edge, index) => edge + (moving[index] ? shift[index % 2] : 0)));
    };
    sheet.onlostpointercapture = () => {
      sheet.onpointermove = null;
      if (dragged) redact();
    };
  };

  outline.onkeydown = (event) => {
    const [axis, step] = { ArrowLeft: [0, -2], ArrowRight: [0, 2], ArrowUp: [1, -2], ArrowDown: [1, 2] }[event.key] ?? [];
    if (step && !busy) {
      event.preventDefault();
      show(box.map((edge, index) => edge + (index === axis + (event.shiftKey ? 0 : 2) ? step : 0)));
    }
    if (event.key === "Enter") redact();
    if (event.key === "Escape") (show(saved), outline.blur());
  };
  outline.onblur = () => busy || sheet.onpointermove || show(saved);
  show(saved);
}
