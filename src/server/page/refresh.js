// Loads the page again every two seconds, and changes only what differs. So scrolling, focus and typing are kept.

const PAUSE_MILLIS = 2000;
const TIMEOUT_MILLIS = 10000;

/**
 * What tells a node from its siblings. Rows have keys of their own, since they come and go.
 * @param {Node} node
 */
function keyOf(node) {
  return node instanceof Element ? `${node.tagName} ${node.getAttribute("data-key") ?? ""}` : "text";
}

/**
 * Makes a node that is shown equal to a fresh one with the same key.
 * @param {Node} shown
 * @param {Node} fresh
 */
function update(shown, fresh) {
  if (!(shown instanceof Element && fresh instanceof Element)) {
    if (shown.nodeValue !== fresh.nodeValue) shown.nodeValue = fresh.nodeValue;
    return;
  }
  // Someone is typing in the one, or reading a row of the other that newer rows would push out.
  if (shown.matches("form, table:has(details[open])")) return;
  for (const name of shown.getAttributeNames()) {
    if (!fresh.hasAttribute(name)) shown.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (shown.getAttribute(name) !== value) shown.setAttribute(name, value);
  }
  updateChildren(shown, fresh);
}

/**
 * A child that stays is never moved, since moving it would take its focus.
 * @param {Element} shown
 * @param {Element} fresh
 */
function updateChildren(shown, fresh) {
  const left = [...shown.childNodes];
  for (const child of [...fresh.childNodes]) {
    const key = keyOf(child);
    const match = left.findIndex((old) => keyOf(old) === key);
    if (match < 0) {
      shown.insertBefore(child, left[0] ?? null);
    } else {
      update(left[match], child);
      for (const gone of left.splice(0, match + 1).slice(0, -1)) gone.remove();
    }
  }
  for (const gone of left) gone.remove();
}

/** @param {Date} since */
function showSilence(since) {
  const line = document.getElementById("health");
  if (!line) return;
  const word = document.createElement("b");
  word.textContent = "no answer";
  line.className = "health stalled";
  line.replaceChildren(word, ` This instance does not answer. The page is as it was at ${since.toLocaleTimeString()}.`);
}

let loadedAt = new Date();
for (;;) {
  await new Promise((resolve) => setTimeout(resolve, PAUSE_MILLIS));
  // Each load is a question to the group, which nobody would see the answer to.
  if (document.hidden) continue;
  try {
    // Not `location.href`, since `fetch` refuses an address that holds a password.
    const address = location.origin + location.pathname + location.search;
    const response = await fetch(address, { signal: AbortSignal.timeout(TIMEOUT_MILLIS) });
    if (!response.ok) throw new Error(response.statusText);
    const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
    document.title = fresh.title;
    updateChildren(document.body, fresh.body);
    loadedAt = new Date();
  } catch {
    showSilence(loadedAt);
  }
}
