// The page's data, and how a cell looks.

const data = JSON.parse(document.getElementById("page:data").textContent);
const looks = data.looks.map(([key, letter, text, overridden, stale, score]) => {
  const severity = data.states.findIndex((state) => state.key === key);
  return { ...data.states[severity], severity, letter, text, overridden, stale, score };
});

function lookName(look) {
  return [`${look.label} ${look.letter}`.trim(), look.score, look.overridden && "overridden", look.stale && "stale"]
    .filter(Boolean).join(", ");
}

function chip(look, tag = "span", attributes = { role: "img" }) {
  const classes = `chip ${look.key}${look.overridden ? " overridden" : ""}${look.stale ? " outdated" : ""}`;
  const named = { class: classes, "aria-label": lookName(look), ...attributes };
  return element(tag, named, look.glyph, look.letter && element("b", {}, look.letter));
}
