// The card with the newest stack. The reader can fix any axis, and gets the best stack that has those values.

function drawStack(section, { prefix, axes, stacks, blocked }, choose) {
  const fixed = axes.map(({ name, values }) => values.indexOf(fromAddress(prefix + name)));
  const fits = ({ at }) => fixed.every((value, n) => value < 0 || at[n] === value);
  const stack = stacks.find(fits);
  const menus = axes.flatMap(({ name, values, headings }, n) => values.length < 2 ? [] :
    menu(name, name, [[-1, "any"], ...headings.entries()], fixed[n], (picked) => choose({ [name]: values[picked] ?? null })));
  const have = axes.flatMap(({ name, headings }, n) => (fixed[n] < 0 ? [] : `${name} ${headings[fixed[n]]}`));
  const given = have.length > 0 && `, given ${have.join(", ")}`;
  section.querySelector(".chosen").replaceChildren(
    ...(stack ? stackParts(stack, axes, given) : noStack(blocked.find(fits), axes, given)), ...notInMatrix(prefix, axes));
  section.querySelector("form").replaceChildren(element("span", {}, "I have"), ...menus);
  section.querySelector("form").hidden = !menus.length;
}

function stackParts({ at, also, title, instructions, install, caveats }, axes, given) {
  const shown = [...axes.map(({ name, values }, n) => [name, values[at[n]]]), ...also];
  const remark = (text) => element("p", { class: "small quiet" }, data.texts[text]);
  return [
    element("h2", {}, data.texts[title], given),
    element("dl", { class: "versions" },
      shown.map(([name, value]) => element("div", {}, element("dt", {}, name), element("dd", {}, value)))),
    ...(install.length ? [command(install.map((word) => data.words[word])), remark(instructions)] : []),
    ...caveats.map(remark),
  ];
}

// `nearest` is the stack that the fewest cases rule out.
function noStack(nearest, axes, given) {
  return [
    element("h2", {}, "Newest stack on which every case passes", given),
    element("p", { class: "verdict" }, "None is known"),
    element("p", { class: "small quiet" }, nearest ? ruledOut(nearest, axes) : "No case was measured on such a stack."),
  ];
}

function ruledOut({ at, cells }, axes) {
  const stack = axes.map(({ name, headings }, n) => `${name} ${headings[at[n]]}`).join(", ");
  const links = cells.map((key) => cellsByKey.get(key)).flatMap((cell, n) =>
    [n > 0 && (n < cells.length - 1 ? ", " : " and "), cellLink(cell), ` (${looks[cell.look].label})`]);
  return [stack ? `The nearest is ${stack}, which is ruled out by ` : "It is ruled out by ", ...links, "."];
}
