// The recording, and questions about its nodes. A node is its row's number, and its sources have
// lower numbers. No walk recurses without a bound.

let data;

const KINDS = Object.entries({
  memory: "BUFFER PARAM ALLOC INDEX STAGE LOAD STORE ATOMIC GATHER SCATTER ASSIGN COPY AFTER",
  movement: "RESHAPE PERMUTE EXPAND PAD SHRINK FLIP WINDOW BROADCAST VECTOR LANE SHARD",
  reduction: "REDUCE SCAN REDUCE_LANES MMA ALL_REDUCE",
  control: "RANGE SCOPE CARRY FOR WHILE IF CALL BARRIER ASSERT CHECK",
  other: "SINK RESULT CONST VARIABLE BIND IOTA CONTIGUOUS FUSE DETACH",
}).reduce((kinds, [kind, ops]) => {
  for (const op of ops.split(" ")) kinds.set(op, kind);
  return kinds;
}, new Map());
const SIGNS = {
  ADD: "+", SUB: "-", MUL: "*", DIV: "/", FLOORDIV: "//", MOD: "%", AND: "&", OR: "|", XOR: "^",
  SHL: "<<", SHR: ">>", LT: "<", LE: "<=", EQ: "==", NE: "!=",
};
/** These have so many users that their edges would hide the rest, so users name them instead. */
const INLINE = new Set(["CONST", "VARIABLE", "RANGE", "SCOPE"]);

async function loadData() {
  const bytes = Uint8Array.from(atob(byId("data").textContent), (c) => c.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  data = await new Response(stream).json();
  data.text = new Map(data.excerpts.map(([file, line, text]) => [`${line}:${file}`, text]));
}

const opOf = (node) => data.labels[data.nodes[node][0]][0];
const typeOf = (node) => data.labels[data.nodes[node][0]][1];
const argumentOf = (node) => data.labels[data.nodes[node][0]][2];
const lineOf = (node) => data.nodes[node][1];
const sourcesOf = (node) => data.nodes[node].slice(2);
const kindOf = (node) => KINDS.get(opOf(node)) ?? "math";
const isInline = (node) => INLINE.has(opOf(node));
const titleOf = (node) => `${opOf(node)} ${argumentOf(node)}`.trim();
const textAt = (file, line) => data.text.get(`${line}:${file}`);

function shortName(node) {
  if (!isInline(node)) return `%${node}`;
  return opOf(node) === "SCOPE" ? `scope${argumentOf(node)}` : argumentOf(node).split(" ")[0];
}

/** At most `most` nodes, nearest to the root first. `follow(node, source)` picks the edges. */
function reach(root, most = Infinity, follow = () => true) {
  const found = new Set([root]);
  for (const node of found) {
    for (const source of sourcesOf(node)) {
      if (found.size < most && follow(node, source)) found.add(source);
    }
  }
  return found;
}

/** A node as an expression, in which a node that `isLeaf` is just named, unless it is arithmetic. */
function formula(root, isLeaf) {
  let room = 40;
  function write(node, depth) {
    const [op, sources] = [opOf(node), sourcesOf(node)];
    if (isInline(node) && (depth || op !== "RANGE")) return shortName(node);
    const isShort = Object.hasOwn(SIGNS, op) && depth < 3;
    if ((isLeaf(node) && !isShort) || depth > 5 || room-- <= 0) return `%${node}`;
    const parts = sources.slice(0, 8).map((source) => write(source, depth + 1));
    if (Object.hasOwn(SIGNS, op)) {
      return depth ? `(${parts.join(` ${SIGNS[op]} `)})` : parts.join(` ${SIGNS[op]} `);
    }
    if (sources.length > parts.length) parts.push("…");
    if (argumentOf(node)) parts.push(argumentOf(node));
    return `${op.toLowerCase()}(${parts.join(", ")})`;
  }
  return write(root, 0);
}
