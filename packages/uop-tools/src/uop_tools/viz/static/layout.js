// Places nodes in layers, with the result on top and each node below all of its users.

const NODE_HEIGHT = 38;
const LAYER_HEIGHT = 68;
const NODE_GAP = 18;
const LETTER_WIDTH = 6.7;
const SIZED = new Set(["RESHAPE", "EXPAND", "BUFFER", "IOTA"]);

/** A node's two lines. A dot among the operands stands for an edge. */
function captionOf(node) {
  const sources = sourcesOf(node);
  const hasOperands = sources.some(isInline) && !SIZED.has(opOf(node));
  const operands = sources.map((source) => (isInline(source) ? shortName(source) : "•"));
  const title = hasOperands ? `${titleOf(node)} (${operands.join(", ")})` : titleOf(node);
  return [clipped(title, 34), clipped(typeOf(node), 34)];
}

/**
 * A box for each of the nodes, of which the first is the root. An edge that skips layers has a
 * narrow box in each, which all the edges to that source share, so it runs behind no node.
 */
function layOut(nodes) {
  const boxes = new Map();
  for (const node of nodes) {
    const caption = captionOf(node);
    const width = 18 + LETTER_WIDTH * Math.max(...caption.map((line) => line.length));
    boxes.set(node, { node, caption, width, x: 0, y: 0, below: [], above: [] });
  }
  for (const node of [...nodes].sort((a, b) => b - a)) {
    const user = boxes.get(node);
    user.sources = sourcesOf(node).flatMap((source) => boxes.get(source) ?? []);
    for (const source of user.sources) source.y = Math.max(source.y, user.y + LAYER_HEIGHT);
  }
  const passages = [];
  function link(upper, lower) {
    upper.below.push(lower);
    lower.above.push(upper);
  }
  for (const user of boxes.values()) {
    for (const source of user.sources) {
      let next = source;
      while (next.y > user.y + LAYER_HEIGHT) {
        if (!next.passage) {
          next.passage = { width: 0, x: 0, y: next.y - LAYER_HEIGHT, below: [], above: [] };
          passages.push(next.passage);
          link(next.passage, next);
        }
        next = next.passage;
      }
      link(user, next);
    }
  }
  const layers = [];
  for (const each of [...boxes.values(), ...passages]) {
    (layers[each.y / LAYER_HEIGHT] ??= []).push(each);
  }
  for (let round = 0; round < 4; round++) {
    for (const layer of layers) settle(layer, belowUsers);
    for (const layer of layers.toReversed()) settle(layer, aboveSources);
  }
  for (const layer of layers) settle(layer, belowUsers);
  return [...boxes.values()];
}

/** Where the edge of a source leaves its user, so that operands read from left to right. */
function portOf(user, place) {
  return user.x + user.width * 0.7 * ((place + 0.5) / user.sources.length - 0.5);
}

function belowUsers(each) {
  function wish(user) {
    const place = user.below.indexOf(each) - (user.below.length - 1) / 2;
    const room = sum(user.below, (other) => other.width + NODE_GAP) / user.below.length;
    return user.x + place * room;
  }
  return each.above.length ? sum(each.above, wish) / each.above.length : each.x;
}

function aboveSources(each) {
  return each.below.length ? sum(each.below, (source) => source.x) / each.below.length : each.x;
}

/** Moves a layer's boxes as near to their wishes as they can be without overlapping. */
function settle(layer, wishOf) {
  for (const each of layer) each.wish = wishOf(each);
  layer.sort((a, b) => a.wish - b.wish);
  // Neighbours that would overlap join a run, which stands at the mean of their wishes.
  const runs = [];
  let offset = 0;
  for (const each of layer) {
    each.offset = offset + each.width / 2;
    offset += each.width + NODE_GAP;
    let run = { boxes: [each], shift: each.wish - each.offset };
    while (runs.length && runs.at(-1).shift > run.shift) {
      const joined = [...runs.pop().boxes, ...run.boxes];
      run = { boxes: joined, shift: sum(joined, (b) => b.wish - b.offset) / joined.length };
    }
    runs.push(run);
  }
  for (const run of runs) for (const each of run.boxes) each.x = run.shift + each.offset;
}
