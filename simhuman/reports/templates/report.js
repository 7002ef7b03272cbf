"use strict";

const byId = (id) => document.getElementById(id);
const results = [...document.querySelectorAll(".result")];
const searchable = new Map();

function textOf(result) {
  if (!searchable.has(result)) searchable.set(result, result.textContent.toLowerCase());
  return searchable.get(result);
}

function applyFilter() {
  const words = byId("query").value.toLowerCase().split(/\s+/).filter(Boolean);
  const status = byId("status").value;
  for (const result of results) {
    const hasStatus = !status || result.dataset.status === status;
    result.hidden = !(hasStatus && words.every((word) => textOf(result).includes(word)));
  }
  for (const section of document.querySelectorAll(".results")) {
    section.hidden = !section.querySelector(".result:not([hidden])");
  }
  for (const section of document.querySelectorAll(".overview")) {
    section.hidden = Boolean(status || words.length);
  }
  byId("shown").value = `${results.filter((result) => !result.hidden).length} of ${results.length}`;
}

function toggleTheme() {
  const page = document.documentElement.dataset;
  const isDark = page.theme ? page.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  page.theme = isDark ? "light" : "dark";
}

byId("filter").addEventListener("input", applyFilter);
byId("theme").addEventListener("click", toggleTheme);
// A browser may restore the fields on reload.
addEventListener("pageshow", applyFilter);
byId("filter").hidden = byId("theme").hidden = false;
