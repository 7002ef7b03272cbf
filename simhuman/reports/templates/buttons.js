"use strict";

const byId = (id) => document.getElementById(id);

async function copy(button, text) {
  let isCopied = true;
  try {
    await navigator.clipboard.writeText(text);
  } catch {
    // A page served over plain HTTP has no clipboard API.
    const fill = (event) => {
      event.clipboardData.setData("text/plain", text);
      event.preventDefault();
    };
    addEventListener("copy", fill);
    isCopied = document.execCommand("copy");
    removeEventListener("copy", fill);
  }
  button.dataset.label ??= button.textContent;
  button.textContent = isCopied ? "Copied" : "Not copied";
  setTimeout(() => (button.textContent = button.dataset.label), 2000);
}

function toggleTheme() {
  const page = document.documentElement.dataset;
  const isDark = page.theme ? page.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  page.theme = isDark ? "light" : "dark";
}

for (const button of document.querySelectorAll(".copy")) {
  const command = button.previousElementSibling;
  command.addEventListener("focus", () => getSelection().selectAllChildren(command));
  button.addEventListener("click", () => copy(button, command.textContent));
  button.hidden = false;
}
byId("theme").addEventListener("click", toggleTheme);
byId("theme").hidden = false;
