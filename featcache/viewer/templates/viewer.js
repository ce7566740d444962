// Joins the page's controls to its Bokeh plot. The plot's y is the slide's, negated.
"use strict";

const element = (id) => document.getElementById(id);
const model = (name) => Bokeh.documents[0].get_model_by_name(name);
const state = JSON.parse(element("state").textContent);
const PATCHES_IN_VIEW = 4; // after a jump, along the shorter side
let jumps = {};

function describe(patch) {
  const values = state.layers.map((layer) => `${layer.name}: ${layer.values[patch]}`);
  return `${values.join("; ")}; patch at x = ${state.x[patch]}, y = ${state.y[patch]}`;
}

// The plot calls this as the pointer moves.
function point(x, y, raster) {
  const [rows, columns] = raster.shape;
  const column = Math.floor((x - state.origin[0]) / state.cell);
  const row = Math.floor((y - state.origin[1]) / state.cell);
  const inside = column >= 0 && column < columns && row >= 0 && row < rows;
  const patch = inside ? raster[row * columns + column] : -1;
  element("value").textContent = patch < 0 ? "No patch here" : describe(patch);
}

function showLayer() {
  document.querySelectorAll(".legend").forEach((legend, number) => {
    const renderer = model(`layer-${number}`);
    renderer.visible = number === element("layer").selectedIndex;
    renderer.glyph.global_alpha = { value: element("opacity").valueAsNumber };
    legend.hidden = !renderer.visible;
  });
  sessionStorage.layer = element("layer").value;
  sessionStorage.opacity = element("opacity").value;
}

// Show at least this box, keeping pixels square.
function moveTo(left, top, width, height) {
  const plot = model("plot");
  const aspect = plot.inner_width / plot.inner_height;
  const half = Math.max(width, height * aspect) / 2;
  const x = left + width / 2;
  const y = -(top + height / 2);
  plot.x_range.setv({ start: x - half, end: x + half });
  plot.y_range.setv({ start: y - half / aspect, end: y + half / aspect });
}

function jump(end) {
  const patches = state.layers[element("layer").selectedIndex][end];
  const rank = (jumps[end] = ((jumps[end] ?? -1) + 1) % patches.length);
  const patch = patches[rank];
  const side = state.side * state.unit;
  const left = state.x[patch] * state.unit;
  const top = state.y[patch] * state.unit;
  const margin = (side * (PATCHES_IN_VIEW - 1)) / 2;
  moveTo(left - margin, top - margin, side * PATCHES_IN_VIEW, side * PATCHES_IN_VIEW);
  model("outline").setv({ left, right: left + side, top: -top, bottom: -top - side, visible: true });
  element("value").textContent = `Number ${rank + 1} of the ${end}. ${describe(patch)}`;
}

async function start() {
  document.querySelector("[aria-current]").scrollIntoView({ block: "center" });
  element("layer").selectedIndex = Math.min(sessionStorage.layer ?? 0, state.layers.length - 1);
  element("opacity").value = sessionStorage.opacity ?? element("opacity").value;
  await Bokeh.embed.embed_item(state.plot, "plot");
  showLayer();
  element("opacity").oninput = showLayer;
  element("layer").onchange = () => {
    jumps = {};
    showLayer();
  };
  element("highest").onclick = () => jump("highest");
  element("lowest").onclick = () => jump("lowest");
  element("whole").onclick = () => moveTo(0, 0, state.width * state.unit, state.height * state.unit);
  document.body.dataset.ready = "";
}

start();
