// Keyboard shortcuts for the queue and a case. No key decides by itself: a and d only move the focus.
"use strict";

const shortcutSwitch = document.getElementById("shortcuts");
if (shortcutSwitch) {
  shortcutSwitch.checked = localStorage.shortcuts !== "off";
  shortcutSwitch.addEventListener("change", () => { localStorage.shortcuts = shortcutSwitch.checked ? "on" : "off"; });
}

document.addEventListener("keydown", (event) => {
  const field = event.target.closest?.("textarea, select, input:not([type=checkbox])");
  if (field && event.key === "Escape") return field.blur();
  if (field || !shortcutSwitch?.checked || event.repeat || event.ctrlKey || event.metaKey || event.altKey) return;
  if (!/^[a-z]$/.test(event.key)) return;
  const rows = [...document.querySelectorAll("[data-row]")];
  const step = { j: 1, k: -1 }[event.key];
  const focused = step ? rows[rows.indexOf(document.activeElement) + step] : document.querySelector(`[data-focus-key=${event.key}]`);
  const pressed = document.querySelector(`[data-key=${event.key}]`);
  if (focused || pressed) event.preventDefault();
  focused?.focus();
  pressed?.click();
});

// An offer no longer holds once its terms are changed, until it is worked out again.
document.querySelector(".terms")?.addEventListener("input", () => document.getElementById("offer").classList.add("stale"));

// Each of a case's forms also sends the unsent comment, so that it comes back with the page.
const commentBox = document.querySelector(".comment textarea");
document.addEventListener("formdata", (event) => {
  if (commentBox && event.target.matches('[action*="/reviews/"]')) event.formData.set("remark", commentBox.value);
}, true);

// Leaving a case would drop what has been typed about it. A verdict or an appeal saves only its own fields.
document.addEventListener("submit", (event) => {
  const leaves = /\/(skip|release|next)\?/.test(event.target.action);
  const decides = event.target.id === "verdict-form" && event.submitter?.value !== "offer";
  const fields = leaves ? document.querySelectorAll("#verdict-form textarea, .comment textarea") : decides ? [commentBox] : [];
  const question = leaves ? "Leave this case, and drop what you have typed?" : "Go on, and drop the comment that you have not sent?";
  if ([...fields].some((one) => one.value.trim()) && !confirm(question)) event.preventDefault();
});
