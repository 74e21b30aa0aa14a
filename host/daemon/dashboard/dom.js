// Building elements, and bringing the page up to date in place. A string is only ever text.

/** @typedef {Node | string | null | undefined | false | Contents} Content */
/** @typedef {Content[]} Contents */
/** @typedef {Record<string, string | number | boolean | null | undefined>} Attributes */

const SVG_TAGS = new Set(["svg", "path", "rect", "line"]);
/** What could hide or reorder the text around it. */
const INVISIBLE = /(?![\n\t])[\p{Cc}\p{Bidi_Control}]/gu;

/**
 * Makes an element, such as `h("a.button", { href }, "Next")`. Give one that may change places
 * among its siblings a `data-key`.
 *
 * @param {string} selector The tag, then any classes.
 * @param {(Attributes | Content)[]} parts
 */
export function h(selector, ...parts) {
  const [tag = "", ...classes] = selector.split(".");
  const element = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  element.classList.add(...classes);
  for (const part of parts) add(element, part);
  return element;
}

/**
 * Makes `element` hold `content`, touching only what differs, so that focus, selection and
 * scrolling stay as they are.
 *
 * @param {Element} element
 * @param {Content} content
 */
export function show(element, content) {
  const focused = document.activeElement;
  patchChildren(element, h("div", content));
  // An element that changed places has lost the focus.
  if (focused instanceof HTMLElement && focused !== document.activeElement) {
    focused.focus({ preventScroll: true });
  }
}

/** @param {Element} element @param {Attributes | Content} part */
function add(element, part) {
  if (!part) return;
  if (typeof part === "string") {
    element.append(
      part.replace(INVISIBLE, (it) => `\\u${it.charCodeAt(0).toString(16).padStart(4, "0")}`),
    );
  } else if (part instanceof Node) {
    element.append(part);
  } else if (Array.isArray(part)) {
    for (const child of part) add(element, child);
  } else {
    for (const [name, value] of Object.entries(part)) {
      if (value === false || value == null) continue;
      element.setAttribute(name, value === true ? "" : String(value));
    }
  }
}

/** @param {Element} live @param {Element} wanted */
function patchChildren(live, wanted) {
  const [present, next] = [identify(live), identify(wanted)];
  for (const [identity, node] of present) if (!next.has(identity)) node.remove();
  let cursor = live.firstChild;
  for (const [identity, node] of next) {
    const kept = present.get(identity);
    if (kept) patch(kept, node);
    if (kept === cursor) cursor = cursor.nextSibling;
    else live.insertBefore(kept ?? node, cursor);
  }
}

/** A child is known by its tag, its key, and how many like it come before. @param {Element} parent */
function identify(parent) {
  /** @type {Map<string, number>} */
  const seen = new Map();
  return new Map(
    Array.from(parent.childNodes, (node) => {
      const kind = `${node.nodeName} ${node instanceof Element && node.getAttribute("data-key")}`;
      const earlier = seen.get(kind) ?? 0;
      seen.set(kind, earlier + 1);
      return [`${earlier} ${kind}`, node];
    }),
  );
}

/** @param {Node} live @param {Node} wanted */
function patch(live, wanted) {
  if (!(live instanceof Element && wanted instanceof Element)) {
    if (live.nodeValue !== wanted.nodeValue) live.nodeValue = wanted.nodeValue;
    return;
  }
  for (const name of live.getAttributeNames()) {
    if (!wanted.hasAttribute(name)) live.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    if (live.getAttribute(name) !== value) live.setAttribute(name, value);
  }
  // A field without a `value` belongs to whoever is typing in it.
  const value = wanted.getAttribute("value");
  if (live instanceof HTMLInputElement && value !== null && live.value !== value) {
    live.value = value;
  }
  patchChildren(live, wanted);
}
