// The few pieces that every page is made from.

// Children that are strings become text, so nothing from a log is ever parsed as HTML.
function element(tag, attributes = {}, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else if (value !== false && value != null) node.setAttribute(name, value === true ? "" : value);
  }
  node.append(...children.flat().filter((child) => child));
  return node;
}

function addCopyButton(command) {
  const code = command.querySelector("code");
  const button = element("button", { type: "button", "aria-live": "polite" }, "Copy");
  button.addEventListener("click", async () => {
    getSelection().selectAllChildren(code);
    try {
      await navigator.clipboard.writeText(code.textContent);
      button.textContent = "Copied";
    } catch {
      // Pages served over plain HTTP have no clipboard.
      button.textContent = "Selected";
    }
    setTimeout(() => (button.textContent = "Copy"), 1500);
  });
  command.append(button);
  return command;
}

// A line breaks only between these words.
function command(words) {
  const spans = words.flatMap((word, n) => [n > 0 && " ", element("span", {}, word)]);
  return addCopyButton(element("div", { class: "command" }, element("code", {}, spans)));
}

// Each option is a value and its text.
function menu(label, name, options, chosen, change) {
  return element("label", {}, element("span", {}, label),
    element("select", { name, "aria-label": label, change: (event) => change(event.target.value) },
      options.map(([value, text]) => element("option", { value, selected: value === chosen }, text))));
}
