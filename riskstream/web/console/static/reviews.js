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

// Leaving a case would drop what has been typed about it.
document.addEventListener("submit", (event) => {
  const fields = [...document.querySelectorAll("#verdict-form textarea, .comment textarea")];
  const leaves = /\/(skip|release|next)\?/.test(event.target.action);
  if (leaves && fields.some((one) => one.value.trim()) && !confirm("Leave this case, and drop what you have typed?")) event.preventDefault();
});
