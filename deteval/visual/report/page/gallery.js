// The gallery of mistakes, and the choices that filter it.
const isOfKind = (card, kind) =>
  card.kind === kind || kind === ("detection" in card ? "false positives" : "false negatives");

function isWanted(card) {
  return (
    card.kind !== "lost" &&
    (state.label === null || card.labels.includes(state.label)) &&
    (state.kind === null || isOfKind(card, state.kind)) &&
    (state.cell === null || String(card.cell) === String(state.cell))
  );
}

function box(card, role) {
  const [left, top, width, height] = card[role].map((hundredths) => `${hundredths}%`);
  const made = element("span", { className: `box ${role}` });
  Object.assign(made.style, { left, top, width, height });
  return made;
}

function drawing(card, role) {
  const made = (tag, attributes) => {
    const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
    for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
    return node;
  };
  const svg = made("svg", { class: `shape ${role}`, viewBox: $("#gallery").dataset.view, "aria-hidden": "true" });
  svg.append(...Object.entries(card.shapes[role]).map(([kind, d]) => made("path", { class: kind, d })));
  return svg;
}

function details(card) {
  if (card.on !== undefined) return ["on ", element("bdi", {}, card.on), `, ${$("#gallery").dataset.overlap} ${card.overlap}`];
  if (card.was !== undefined) return [`baseline's score ${card.was}`];
  return [{ background: "near no object", missed: "missed at any score" }[card.kind] ?? "only poor detections"];
}

function cardElement(card) {
  const crop = card.crop ? [element("img", { src: card.crop, alt: `${card.name} in ${card.file}` })] : [];
  const roles = ["object", "detection"].filter((role) => role in card);
  const shapes = roles.map((role) => (card.shapes?.[role] ? drawing : box)(card, role));
  const tag = element("span", { className: `tag ${"detection" in card ? "detection" : "object"}` }, card.kind);
  return element(
    "li",
    { className: "card" },
    element("div", { className: "crop" }, ...crop, ...shapes),
    element("p", { className: "title" }, element("bdi", { title: card.name }, card.name), element("span", {}, card.score ?? ""), tag),
    element("p", { className: "small" }, ...details(card)),
    element("p", { className: "quiet small file", title: card.file }, element("bdi", {}, card.file)),
  );
}

function chip(part, words) {
  const button = element("button", { ariaLabel: `Remove the filter ${words}` }, element("bdi", {}, words), " ✕");
  button.addEventListener("click", () => {
    update({ [part]: null });
    $("#mistakes").focus({ preventScroll: true });
  });
  return button;
}

// Unfiltered, the kinds take turns. Otherwise the worst come first.
view(["model", "label", "kind", "cell", "cards"], () => {
  const cards = model().cards.filter(isWanted);
  const takesTurns = !state.kind && !state.cell && state.label === null;
  cards.sort((a, b) => (takesTurns && a.turn - b.turn) || a.order - b.order);
  const shown = cards.slice(0, state.cards);
  $("#gallery").replaceChildren(...shown.map(cardElement));
  $("#more-cards").hidden = shown.length === cards.length;
  $("#card-count").textContent = cards.length
    ? `${count(shown.length)} of ${count(cards.length)} in the sample`
    : "The sample holds none. The command deteval draw shows every mistake.";

  const cell = $$(`[data-model="${state.model}"] [data-cell]`).find((each) => each.dataset.cell === JSON.stringify(state.cell));
  for (const button of $$("[data-cell]")) button.ariaPressed = button === cell;
  const filters = { label: state.label !== null && (rowOf(model())?.name ?? "one class"), kind: state.kind, cell: cell?.dataset.words };
  $("#filters").replaceChildren(...Object.entries(filters).filter(([part]) => state[part] !== null).map((each) => chip(...each)));
});

$("#more-cards").addEventListener("click", () => update({ cards: state.cards + 2 * CARD_PAGE }));
for (const button of $$("[data-cell]")) {
  button.addEventListener("click", () => {
    update({ ...NO_FILTER, cell: button.ariaPressed === "true" ? null : JSON.parse(button.dataset.cell) });
    if (state.cell) goTo("#mistakes");
  });
}
for (const list of $$("[data-lost]")) {
  list.append(...models[list.dataset.lost].cards.filter((card) => card.kind === "lost").map(cardElement));
}
