// The before/after viewer. Positions are in CSS pixels from the centre of the stage.

const SIDES = ["left", "right"];
const MOST_SCALE = 16; // screen pixels for each pixel of the image
const CLICK_PX = 5; // a pointer that moves less than this has clicked
const PAN_PX = 60; // for each press of an arrow key
const SPLIT_STEP = 0.05; // likewise, as a share of the stage's width
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const CENTRE = { x: 0, y: 0 };

const clamp = (value, low, high) => Math.min(high, Math.max(low, value));
const distance = (a, b) => Math.hypot(a.x - b.x, a.y - b.y);
const midpoint = (a, b) => ({ x: (a.x + b.x) / 2, y: (a.y + b.y) / 2 });

/** What the stage shows: two versions of one image, zoomed and panned alike, on either side of the split. */
class Stage {
  zoom = 1; // times the size at which the whole image fits
  offset = CENTRE; // of the image's centre
  split = 0.5;
  brightness = 1;

  constructor(element, level) {
    this.element = element;
    this.level = level;
    this.divider = element.querySelector(".divider");
    this.images = SIDES.map(side => element.querySelector(`.${side} img`));
    for (const image of this.images) image.addEventListener("load", () => this.draw());
    new ResizeObserver(() => this.draw()).observe(element);
  }

  get zoomed() {
    return this.zoom > 1;
  }

  /** The scale at which the whole image fits. */
  get fit() {
    return Math.min(this.element.clientWidth / this.width, this.element.clientHeight / this.height);
  }

  /** Another image of the same size keeps the zoom, so that one place can be compared in several. */
  show(sources, width, height) {
    if (width !== this.width || height !== this.height) this.zoom = 1;
    Object.assign(this, { width, height });
    this.element.style.aspectRatio = width / height;
    this.images.forEach((image, index) => (image.src = sources[index]));
    this.draw();
  }

  locate({ clientX, clientY }) {
    const box = this.element.getBoundingClientRect();
    return { x: clientX - box.left - box.width / 2, y: clientY - box.top - box.height / 2 };
  }

  /** Zoom while the part of the image at `fixed` stays there. By default that is the middle of the split. */
  zoomBy(factor, fixed = { x: (this.split - 0.5) * this.element.clientWidth, y: 0 }) {
    const zoom = clamp(this.zoom * factor, 1, Math.max(4, MOST_SCALE / this.fit));
    const moved = axis => fixed[axis] + ((this.offset[axis] - fixed[axis]) * zoom) / this.zoom;
    this.offset = { x: moved("x"), y: moved("y") };
    this.zoom = zoom;
    this.draw();
  }

  zoomToFit() {
    this.zoomBy(0);
  }

  panBy(x, y) {
    this.offset = { x: this.offset.x + x, y: this.offset.y + y };
    this.draw();
  }

  setSplit(share) {
    this.split = clamp(share, 0, 1);
    this.draw();
  }

  setBrightness(gain) {
    this.brightness = gain;
    this.draw();
  }

  splitAt({ x }) {
    this.setSplit(0.5 + x / this.element.clientWidth);
  }

  draw() {
    const { clientWidth, clientHeight } = this.element;
    const scale = this.zoom * this.fit;
    const [width, height] = [scale * this.width, scale * this.height];
    const [spareX, spareY] = [width - clientWidth, height - clientHeight].map(excess => Math.max(0, excess / 2));
    this.offset = { x: clamp(this.offset.x, -spareX, spareX), y: clamp(this.offset.y, -spareY, spareY) };
    for (const image of this.images) {
      Object.assign(image.style, {
        width: `${width}px`,
        height: `${height}px`,
        left: `${this.offset.x + (clientWidth - width) / 2}px`,
        top: `${this.offset.y + (clientHeight - height) / 2}px`,
        filter: this.brightness > 1 ? `brightness(${this.brightness})` : "",
        imageRendering: width >= 2 * image.naturalWidth ? "pixelated" : "auto",
      });
    }
    this.element.style.setProperty("--split", `${100 * this.split}%`);
    this.element.classList.toggle("zoomed", this.zoomed);
    this.divider.setAttribute("aria-valuenow", Math.round(100 * this.split));
    this.level.value = `${Math.round(100 * scale)}%`;
  }
}

/** One pointer moves the split, or pans a zoomed image. Two zoom and pan, and leave the split where it was. */
function followPointers(stage) {
  const pointers = new Map();
  let gesture;
  const listen = (type, listener) => stage.element.addEventListener(type, listener, { passive: false });

  listen("pointerdown", event => {
    if (event.button !== 0) return;
    stage.element.setPointerCapture(event.pointerId);
    pointers.set(event.pointerId, stage.locate(event));
    if (pointers.size === 1) {
      const splits = event.target === stage.divider || !stage.zoomed;
      gesture = { splits, clicks: true, start: stage.locate(event), split: stage.split };
    } else {
      Object.assign(gesture, { splits: false, clicks: false });
      stage.setSplit(gesture.split);
    }
  });

  listen("pointermove", event => {
    const [before, now] = [pointers.get(event.pointerId), stage.locate(event)];
    if (!before || (gesture.clicks && distance(gesture.start, now) < CLICK_PX)) return;
    gesture.clicks = false;
    pointers.set(event.pointerId, now);
    const other = [...pointers.values()].find(position => position !== now);
    if (other) {
      stage.zoomBy(Math.max(1, distance(now, other)) / Math.max(1, distance(before, other)), midpoint(before, other));
      stage.panBy((now.x - before.x) / 2, (now.y - before.y) / 2);
    } else if (gesture.splits) {
      stage.splitAt(now);
    } else {
      stage.panBy(now.x - before.x, now.y - before.y);
    }
  });

  listen("pointerup", event => {
    if (pointers.delete(event.pointerId) && gesture.clicks) stage.splitAt(gesture.start);
  });

  // The browser has taken the finger over, to scroll the page.
  listen("pointercancel", event => {
    if (pointers.delete(event.pointerId)) stage.setSplit(gesture.split);
  });

  listen("touchmove", event => {
    if (event.touches.length > 1 && event.cancelable) event.preventDefault();
  });

  listen("dblclick", event => (stage.zoomed ? stage.zoomToFit() : stage.zoomBy(4, stage.locate(event))));

  // The wheel alone scrolls the page. A pinch on a trackpad arrives as the wheel with Ctrl.
  listen("wheel", event => {
    if (!event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    stage.zoomBy(2 ** (-clamp(event.deltaY, -40, 40) / 80), stage.locate(event));
  });
}

/** Keys that have nothing to do here are left to the browser, so the arrows scroll past an image that is not zoomed. */
function followKeys(stage) {
  stage.element.addEventListener("keydown", event => {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const [x, y] = ARROWS[event.key] ?? [0, 0];
    if (x && (event.target === stage.divider || !stage.zoomed)) stage.setSplit(stage.split + x * SPLIT_STEP);
    else if ((x || y) && stage.zoomed) stage.panBy(-x * PAN_PX, -y * PAN_PX);
    else if (event.key === "+" || event.key === "=") stage.zoomBy(2);
    else if (event.key === "-") stage.zoomBy(1 / 2);
    else if (event.key === "0") stage.zoomToFit();
    else return;
    event.preventDefault();
  });
}

/** Turn a gallery of plain images into the viewer. Its menus are the only record of what is shown. */
function setUp(viewer) {
  const find = selector => viewer.querySelector(selector);
  const control = name => find(`[name="${name}"]`);
  const scenes = [...find(".gallery").children];
  const versionsOf = scene => [...scene.querySelectorAll("figure")];
  const stage = new Stage(find(".stage"), find("output"));

  function show() {
    const scene = scenes[control("image").selectedIndex];
    const figures = SIDES.map(side => versionsOf(scene)[control(side).selectedIndex]);
    SIDES.forEach((side, index) => {
      find(`.captions .${side}`).textContent = figures[index].querySelector("figcaption").textContent;
    });
    const sources = figures.map(figure => figure.querySelector("img").src);
    stage.show(sources, Number(scene.dataset.width), Number(scene.dataset.height));
  }

  function fill(menu, items, chosen) {
    menu.append(...items.map(item => new Option(item.dataset.name)));
    menu.selectedIndex = Math.min(chosen, items.length - 1);
  }

  fill(control("image"), scenes, 0);
  SIDES.forEach((side, index) => {
    fill(control(side), versionsOf(scenes[0]), index);
    control(side).parentNode.hidden = control(side).length <= 2;
  });
  find(".menus").addEventListener("change", show);
  control("brightness").addEventListener("input", ({ target }) => stage.setBrightness(target.valueAsNumber));
  control("in").addEventListener("click", () => stage.zoomBy(2));
  control("out").addEventListener("click", () => stage.zoomBy(1 / 2));
  control("fit").addEventListener("click", () => stage.zoomToFit());
  followPointers(stage);
  followKeys(stage);

  find(".gallery").hidden = true;
  find(".live").hidden = false;
  show();
}

document.querySelectorAll(".viewer").forEach(setUp);
