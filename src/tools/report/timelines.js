// Draws the report's timelines at the width that they have, with ticks, values under the pointer, and zoom.
// All times are milliseconds since the epoch.

/** @typedef {number | boolean | string | null} Value */
/**
 * The value from a time on. `low` and `high` are there if it stands for several changes, or is a number or a bool.
 * @typedef {{time: number, value: Value, low?: number, high?: number}} Point
 */
/** @typedef {{from: number, to: number}} Span */
/**
 * The points that fall on one pixel, as one. It holds until the pixel `end`.
 * @typedef {Point & {x: number, end: number}} Column
 */

const SECOND = 1000;
const MINUTE = 60 * SECOND;
const HOUR = 60 * MINUTE;
const DAY = 24 * HOUR;
const TICK_STEPS = [
  ...[1, 2, 5, 10, 20, 50, 100, 200, 500],
  ...[SECOND, MINUTE].flatMap((unit) => [1, 2, 5, 10, 15, 30].map((count) => count * unit)),
  ...[1, 2, 3, 6, 12].map((count) => count * HOUR),
  ...[1, 2, 7, 14, 30, 91, 365, 1826, 3652, 18262, 73048].map((count) => count * DAY),
];
const PIXELS_BETWEEN_TICKS = 80;
const LEAST_SPAN = 10;
/** A drag that is shorter than this is a click or a tap. */
const LEAST_DRAG_PIXELS = 12;
/** How near the pointer must be to a record, to show its value. */
const REACH_PIXELS = 10;

const rows = /** @type {HTMLElement} */ (document.getElementById("rows"));
/** @type {Span} */
const whole = { from: Number(rows.dataset.start), to: Number(rows.dataset.end) };
/** All rows share it, so that they can be compared. */
let shown = whole;
/** @type {WeakMap<Element, Point[]>} */
const parsed = new WeakMap();

/** @param {HTMLElement} timeline */
function pointsOf(timeline) {
  let points = parsed.get(timeline);
  if (!points) {
    /** @type {[number, Value, number?, number?][]} */
    const stored = JSON.parse(timeline.dataset.points ?? "[]");
    points = stored.map(([offset, value, low, high]) => {
      const own = typeof value === "number" || typeof value === "boolean" ? Number(value) : undefined;
      return { time: whole.from + offset, value, low: low ?? own, high: high ?? own };
    });
    parsed.set(timeline, points);
  }
  return points;
}

/**
 * @param {ParentNode} parent
 * @param {string} selector
 */
function all(parent, selector) {
  return /** @type {HTMLElement[]} */ ([...parent.querySelectorAll(selector)]);
}

/** @param {Element} timeline */
function canvasOf(timeline) {
  return /** @type {SVGSVGElement} */ (timeline.querySelector("svg"));
}

/**
 * @param {SVGSVGElement} canvas
 * @param {string} tag
 * @param {Record<string, string | number>} attributes
 */
function add(canvas, tag, attributes, text = "") {
  const shape = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) shape.setAttribute(name, String(value));
  shape.textContent = text;
  canvas.append(shape);
}

/**
 * @param {number} time
 * @param {number} width
 */
function pixelOf(time, width) {
  return ((time - shown.from) / (shown.to - shown.from)) * width;
}

/**
 * The index of the last point that is no later than the time, or -1.
 * @param {Point[]} points
 * @param {number} time
 */
function indexAt(points, time) {
  let low = 0;
  let high = points.length;
  while (low < high) {
    const middle = (low + high) >> 1;
    if (points[middle].time <= time) low = middle + 1;
    else high = middle;
  }
  return low - 1;
}

/**
 * What is in view of a timeline, with at most one entry for each pixel.
 * @param {HTMLElement} timeline
 * @param {number} width
 */
function columnsOf(timeline, width) {
  const points = pointsOf(timeline);
  const holds = timeline.dataset.style !== "marks";
  const first = holds ? Math.max(indexAt(points, shown.from), 0) : indexAt(points, shown.from - 0.5) + 1;
  /** @type {Column[]} */
  const columns = [];
  for (const point of points.slice(first, indexAt(points, shown.to) + 1)) {
    const x = Math.max(Math.floor(pixelOf(point.time, width)), 0);
    const last = columns.at(-1);
    if (last?.x === x) {
      const bounds = [last.low, last.high, point.low, point.high].filter((bound) => bound !== undefined);
      last.value = point.value;
      if (bounds.length > 0) Object.assign(last, { low: Math.min(...bounds), high: Math.max(...bounds) });
    } else {
      if (last && holds) last.end = x;
      columns.push({ ...point, x, end: holds ? width : x });
    }
  }
  return columns;
}

/**
 * @param {number} width
 * @returns {{x: number, label: string}[]}
 */
function ticks(width) {
  const least = ((shown.to - shown.from) * PIXELS_BETWEEN_TICKS) / width;
  const step = TICK_STEPS.find((step) => step >= least) ?? least;
  const found = [];
  for (let time = Math.ceil(shown.from / step) * step; time <= shown.to; time += step) {
    const text = new Date(time).toISOString();
    const clock = step < SECOND ? text.slice(14, 23) : text.slice(11, step < MINUTE ? 19 : 16);
    found.push({ x: Math.round(pixelOf(time, width)), label: time % DAY === 0 ? text.slice(0, 10) : clock });
  }
  return found;
}

/** @param {number} number */
function short(number, digits = 4) {
  return String(Number.isSafeInteger(number) ? number : Number(number.toPrecision(digits)));
}

/**
 * @param {SVGSVGElement} canvas
 * @param {Column[]} columns
 * @param {boolean} holds
 */
function drawNumbers(canvas, columns, holds) {
  const least = Math.min(...columns.map((column) => column.low ?? Infinity));
  const most = Math.max(...columns.map((column) => column.high ?? -Infinity));
  if (least > most) return;
  // In halves, since the difference of two large numbers could overflow.
  const y = (/** @type {number} */ value) =>
    most > least ? (50 - (44 * (value / 2 - least / 2)) / (most / 2 - least / 2)).toFixed(1) : 28;
  let path = "";
  let isDrawing = false;
  for (const { x, end, value, low, high } of columns) {
    if (low !== undefined && high !== undefined) path += `${isDrawing ? "L" : "M"}${x} ${y(low)}V${y(high)}`;
    isDrawing = holds && typeof value === "number";
    if (holds && typeof value === "number") path += `V${y(value)}H${end}`;
  }
  add(canvas, "path", { class: holds ? "curve" : "dots", d: path });
  add(canvas, "text", { class: "faint", x: 2, y: most > least ? 12 : 22 }, short(most));
  if (most > least) add(canvas, "text", { class: "faint", x: 2, y: 53 }, short(least));
}

/**
 * @param {SVGSVGElement} canvas
 * @param {string} kind
 * @param {Span} pixels
 */
function band(canvas, kind, { from, to }, top = 5, height = 12) {
  add(canvas, "rect", { class: kind, x: from, y: top, width: Math.max(to - from, 2), height });
}

/**
 * The pixels over which a bool was true, however briefly.
 * @param {Column[]} columns
 * @returns {Span[]}
 */
function trueSpans(columns) {
  return columns.filter(({ high }) => high === 1).map(({ x, end, value }) => ({ from: x, to: value ? end : x }));
}

/**
 * @param {SVGSVGElement} canvas
 * @param {Column[]} columns
 */
function drawBoolsAndText(canvas, columns) {
  for (const { x, end, value } of columns) {
    if (value === false) band(canvas, "false", { from: x, to: end }, end > x ? 15 : 11, end > x ? 2 : 6);
    if (typeof value === "string") {
      band(canvas, "words", { from: x, to: end - 1 }, 3, 16);
      const room = Math.floor((end - x - 6) / 8);
      const words = value.length > room ? `${value.slice(0, room - 1)}…` : value;
      if (room > 1) add(canvas, "text", { x: x + 3, y: 15 }, words);
    }
  }
  for (const span of trueSpans(columns)) band(canvas, "true", span);
}

/** @param {HTMLElement} row */
function draw(row) {
  const axis = canvasOf(row);
  const width = axis.clientWidth;
  if (width === 0) return;
  const marks = ticks(width);
  axis.replaceChildren();
  for (const { x, label } of marks) {
    add(axis, "line", { class: "grid", x1: x, x2: x, y1: 16, y2: 22 });
    const middle = Math.min(Math.max(x, 3.2 * label.length), width - 3.2 * label.length);
    add(axis, "text", { class: "faint tick", x: middle, y: 13, "text-anchor": "middle" }, label);
  }
  const firing = all(row, "[data-style=alert]").flatMap((alert) => trueSpans(columnsOf(alert, width)));
  for (const timeline of all(row, "[data-points]")) {
    const canvas = canvasOf(timeline);
    const columns = columnsOf(timeline, width);
    const hasNumbers = pointsOf(timeline).some(({ value }) => typeof value === "number");
    timeline.classList.toggle("numbers", hasNumbers);
    canvas.replaceChildren();
    for (const { x } of marks) add(canvas, "line", { class: "grid", x1: x, x2: x, y1: 0, y2: "100%" });
    if (timeline.dataset.style === "alert") {
      for (const span of trueSpans(columns)) band(canvas, "fired", span);
      continue;
    }
    add(canvas, "path", { class: "firing", d: firing.map(({ from, to }) => `M${from} 0H${to}V56H${from}z`).join("") });
    if (hasNumbers) drawNumbers(canvas, columns, timeline.dataset.style !== "marks");
    else drawBoolsAndText(canvas, columns);
  }
}

function drawOpenRows() {
  for (const row of all(rows, ":scope > details[open]")) draw(row);
}

/**
 * @param {HTMLElement} timeline
 * @param {number} time
 * @param {number} reach How far from the time a record may be.
 */
function textAt(timeline, time, reach) {
  const points = pointsOf(timeline);
  const index = indexAt(points, time);
  /** @type {Point | undefined} */
  let point = points[index];
  if (timeline.dataset.style === "marks") {
    const near = points.slice(Math.max(index, 0), index + 2).filter((own) => Math.abs(own.time - time) <= reach);
    point = near.sort((a, b) => Math.abs(a.time - time) - Math.abs(b.time - time))[0];
    if (!point) return "";
  }
  if (!point) return timeline.dataset.style === "alert" ? "false" : "null";
  const { value, low = 0, high = 0 } = point;
  if (low < high) return typeof value === "boolean" ? "true and false" : `${short(low)} to ${short(high)}`;
  return typeof value === "number" ? short(value, Math.abs(value) >= 1000 && Math.abs(value) < 1e10 ? 10 : 5) : JSON.stringify(value);
}

/**
 * Shows each timeline's value at the end of the span, and shades the span.
 * @param {Element} row
 * @param {Span} span
 */
function point(row, { from, to }) {
  const width = canvasOf(row).clientWidth;
  const reach = ((shown.to - shown.from) * REACH_PIXELS) / width;
  const [left, right] = [Math.min(from, to), Math.max(from, to)].map((time) => pixelOf(time, width));
  const clock = new Date(to).toISOString().slice(0, reach < SECOND ? 23 : 19).replace("T", " ");
  for (const timeline of all(row, ".timeline")) {
    const output = /** @type {HTMLOutputElement} */ (timeline.querySelector("output"));
    output.value = output.title = timeline.dataset.points ? textAt(timeline, to, reach) : clock;
    timeline.querySelector(".pointer")?.remove();
    add(canvasOf(timeline), "rect", { class: "pointer", x: left, width: Math.max(right - left, 1), height: "100%" });
  }
}

/**
 * @param {number} middle
 * @param {number} length
 */
function show(middle, length) {
  const kept = Math.min(Math.max(length, LEAST_SPAN), whole.to - whole.from);
  const from = Math.min(Math.max(middle - kept / 2, whole.from), whole.to - kept);
  shown = { from, to: from + kept };
  drawOpenRows();
}

/**
 * The row and the time under the pointer, if that is on a timeline.
 * @param {PointerEvent} event
 */
function placeOf(event) {
  const canvas = document.elementFromPoint(event.clientX, event.clientY)?.closest("#rows svg");
  const row = canvas?.closest("details");
  if (!canvas || !row) return undefined;
  const { left, width } = canvas.getBoundingClientRect();
  return { row, x: event.clientX, time: shown.from + ((event.clientX - left) / width) * (shown.to - shown.from) };
}

/** @type {ReturnType<typeof placeOf>} */
let dragStart;
/** @type {ReturnType<typeof placeOf>} */
let lastPlace;

/** @param {PointerEvent} event */
function follow(event) {
  const place = placeOf(event);
  if (!place) return;
  lastPlace = place;
  point(place.row, { from: (dragStart ?? place).time, to: place.time });
}

rows.addEventListener("pointermove", follow);
rows.addEventListener("pointerdown", (event) => {
  // A finger slides along a timeline to read it, and zooms with the buttons.
  dragStart = event.pointerType === "touch" ? undefined : placeOf(event);
  follow(event);
});
document.addEventListener("pointerup", () => {
  if (dragStart && lastPlace && Math.abs(lastPlace.x - dragStart.x) >= LEAST_DRAG_PIXELS) {
    show((dragStart.time + lastPlace.time) / 2, Math.abs(lastPlace.time - dragStart.time));
  }
  dragStart = undefined;
});
rows.addEventListener("click", (event) => {
  const middle = (shown.from + shown.to) / 2;
  const length = shown.to - shown.from;
  const action = event.target instanceof HTMLButtonElement ? event.target.dataset.action : undefined;
  if (action === "in") show(middle, length / 2);
  if (action === "out") show(middle, length * 2);
  if (action === "earlier") show(middle - length / 2, length);
  if (action === "later") show(middle + length / 2, length);
  if (action === "all") show(middle, Infinity);
});
// The event does not bubble, so it is caught on its way down.
rows.addEventListener("toggle", drawOpenRows, true);
window.addEventListener("resize", drawOpenRows);
drawOpenRows();
