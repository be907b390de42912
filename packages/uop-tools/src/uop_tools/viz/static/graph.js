// Draws a bounded part of a graph, which can be dragged and zoomed.

const MOST_DRAWN = 150;
const MARGIN = 24;

/** `isShared` nodes are greyed and not entered. A node with sources left out is dashed. */
function drawGraph(root, { most = MOST_DRAWN, isShared = () => false, onChoose, onOpen } = {}) {
  const nodes = reach(root, most, (node, source) => !isInline(source) && !isShared(node));
  const boxes = layOut(nodes);
  const edges = boxes.flatMap((user) =>
    user.sources.map((source, place) => ({ user, source, path: drawEdge(user, place) })),
  );
  const shapes = boxes.map((each) => {
    const isCut = sourcesOf(each.node).some((source) => !isInline(source) && !nodes.has(source));
    const shape = drawNode(each, isShared(each.node) ? "shared" : isCut ? "cut" : "");
    shape.addEventListener("click", () => {
      scene.querySelector(".chosen")?.classList.remove("chosen");
      shape.classList.add("chosen");
      for (const { user, source, path } of edges) {
        path.classList.toggle("lit", user === each || source === each);
      }
      onChoose?.(each.node);
    });
    shape.addEventListener("dblclick", () => onOpen?.(each.node));
    return shape;
  });
  const scene = svg("g", {}, edges.map((edge) => edge.path), shapes);
  const frame = svg("svg", {}, scene);
  const drawing = box("drawing", frame);
  addCamera(drawing, frame, scene, boxes);
  return drawing;
}

function drawEdge(user, place) {
  let [x, y] = [portOf(user, place), user.y + NODE_HEIGHT];
  let path = `M${x} ${y}`;
  for (let next = user.below[place]; ; next = next.below[0]) {
    const middle = (y + next.y) / 2;
    path += `C${x} ${middle} ${next.x} ${middle} ${next.x} ${next.y}`;
    if (next === user.sources[place]) return svg("path", { class: "edge", d: path });
    [x, y] = [next.x, next.y + NODE_HEIGHT];
    path += `V${y}`;
  }
}

function drawNode({ node, caption, width, x, y }, state) {
  return svg(
    "g",
    {
      class: `node ${state}`,
      style: `--kind: var(--${kindOf(node)})`,
      transform: `translate(${x} ${y})`,
    },
    svg("title", {}, `%${node} = ${titleOf(node)} ${typeOf(node)}`),
    svg("rect", { x: -width / 2, width, height: NODE_HEIGHT, rx: 7 }),
    svg("text", { class: "op", y: 16 }, caption[0]),
    svg("text", { y: 30 }, caption[1]),
  );
}

function addCamera(drawing, frame, scene, boxes) {
  const camera = { x: 0, y: 0, scale: 1 };
  function moveBy(dx, dy) {
    camera.x += dx;
    camera.y += dy;
    scene.setAttribute("transform", `translate(${camera.x} ${camera.y}) scale(${camera.scale})`);
  }
  // The whole graph is shown if it can still be read, and else the part around its root.
  const sized = new ResizeObserver(([{ contentRect: room }]) => {
    sized.disconnect();
    const left = Math.min(...boxes.map((each) => each.x - each.width / 2)) - MARGIN;
    const right = Math.max(...boxes.map((each) => each.x + each.width / 2)) + MARGIN;
    const height = Math.max(...boxes.map((each) => each.y)) + NODE_HEIGHT + 2 * MARGIN;
    camera.scale = clamp(Math.min(room.width / (right - left), room.height / height), 0.75, 1.1);
    const fits = (right - left) * camera.scale <= room.width + 1;
    moveBy(room.width / 2 - (fits ? (left + right) / 2 : boxes[0].x) * camera.scale, MARGIN);
  });
  sized.observe(drawing);
  onDrag(frame, moveBy);
  frame.addEventListener("wheel", (event) => {
    event.preventDefault();
    const corner = frame.getBoundingClientRect();
    const factor = clamp(camera.scale * 0.998 ** event.deltaY, 0.08, 3) / camera.scale;
    const [x, y] = [event.clientX - corner.left - camera.x, event.clientY - corner.top - camera.y];
    camera.scale *= factor;
    moveBy(x * (1 - factor), y * (1 - factor));
  });
}
