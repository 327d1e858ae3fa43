// Pages work without this. It keeps them fresh, and adds a shortcut and a second thought.
"use strict";

// Fetches and parses a page. A server that hangs counts as one that is away, and gives no status.
async function load(address) {
  try {
    const answer = await fetch(address, { signal: AbortSignal.timeout(15000) });
    const copy = answer.ok && new DOMParser().parseFromString(await answer.text(), "text/html");
    return { status: answer.status, copy };
  } catch {
    return {};
  }
}

// The page says that it is out of date for as long as any of its parts is.
const staleParts = new Set();
function markStale(part, isStale) {
  staleParts[isStale ? "add" : "delete"](part);
  document.getElementById("stale").hidden = !staleParts.size;
}

// On a phone the sections scroll sideways, and the present one may be out of sight.
const present = document.querySelector(".sidebar nav [aria-current]");
if (present) present.parentElement.scrollLeft = present.offsetLeft - (innerWidth - present.offsetWidth) / 2;

let hasTyped = false;
document.addEventListener("input", () => { hasTyped = true; });

// Puts a fresh part in place of an old one, with the keyboard's focus on the same control.
function replacePart(part, fresh) {
  const controls = (within) => [...within.querySelectorAll("a[href], button, summary, input, select, textarea, [tabindex]")];
  const focused = document.activeElement;
  const place = controls(part).indexOf(focused);
  part.replaceWith(fresh);
  if (place < 0) return;
  const now = controls(fresh);
  const same = now.find((one) => one.href && one.href === focused.href && one.text === focused.text);
  (now[place]?.href === focused.href ? now[place] : same ?? now[place])?.focus({ preventScroll: true });
}

// Each element with an id and data-live="SECONDS" is replaced by its counterpart in a new copy of the page.
async function refresh() {
  const live = [...document.querySelectorAll("[data-live][id]")];
  if (!live.length) return;
  await new Promise((done) => setTimeout(done, 1000 * Math.min(...live.map((part) => part.dataset.live))));
  if (!document.hidden) {
    const { status, copy } = await load(location.href);
    if (status === 401 && !hasTyped) return location.reload();
    markStale("page", !copy);
    if (copy) {
      for (const part of live) {
        const fresh = copy.getElementById(part.id);
        const isInUse = part.contains(document.activeElement) && document.activeElement.form;
        const isSelected = !getSelection().isCollapsed && getSelection().containsNode(part, true);
        if (fresh && !isInUse && !isSelected && !fresh.isEqualNode(part)) replacePart(part, fresh);
      }
    }
  }
  refresh();
}
refresh();

// The banners of what is impaired stay current on every page, also on one that is not live.
setInterval(async () => {
  if (document.hidden) return;
  const banners = document.getElementById("impairments");
  const { status, copy } = await load(banners.dataset.source);
  markStale("banners", !status || status >= 500);
  if (copy && copy.body.innerHTML.trim() !== banners.innerHTML.trim()) banners.replaceChildren(...copy.body.children);
}, 5000);

document.addEventListener("submit", (event) => {
  const question = event.submitter?.dataset.confirm ?? event.target.dataset.confirm;
  if (question && !confirm(question)) event.preventDefault();
});

// A pointer that has never left the verdict's buttons is still where it was for the last case.
let hasLookedAround = false;
document.addEventListener("pointermove", (event) => { hasLookedAround ||= !event.target.closest?.(".choices"); });
document.addEventListener("click", (event) => {
  const choices = event.target.closest("button")?.closest(".choices");
  if (!choices || !event.detail || hasLookedAround || hasTyped) return;
  if (!confirm(`${event.target.textContent} ${choices.dataset.about}?`)) event.preventDefault();
});

// A form with data-carries="SELECTOR" also sends what is typed in that other form, so that it comes back.
document.addEventListener("formdata", (event) => {
  const selector = event.target.dataset.carries;
  for (const [name, value] of selector ? new FormData(document.querySelector(selector)) : []) {
    if (!event.formData.has(name)) event.formData.set(name, value);
  }
}, true);

document.addEventListener("keydown", (event) => {
  if (event.key === "/" && !event.target.form) {
    event.preventDefault();
    document.querySelector(".quick-search input").focus();
  }
});
