// Moving and zooming the graph with a mouse, a wheel or fingers.
"use strict";

class Viewport {
  x = 0;
  y = 0;
  scale = 1;
  // Whether the last press moved the graph, so that the click after it is none.
  dragged = false;

  constructor(view, world) {
    Object.assign(this, { view, world });
    const pointers = new Map();
    let travelled = 0;
    view.addEventListener("pointerdown", (event) => {
      if (event.button) return;
      if (event.isPrimary) pointers.clear();
      if (!pointers.size) [travelled, this.dragged] = [0, false];
      pointers.set(event.pointerId, this.pointOf(event));
    });
    view.addEventListener("pointermove", (event) => {
      const [before, now] = [pointers.get(event.pointerId), this.pointOf(event)];
      if (!before || !event.buttons) return;
      pointers.set(event.pointerId, now);
      travelled += Math.hypot(now[0] - before[0], now[1] - before[1]);
      if (travelled > 5) {
        this.dragged = true;
        view.setPointerCapture(event.pointerId);
      }
      const other = [...pointers.values()].find((point) => point !== now);
      const apart = (point) => Math.hypot(point[0] - other[0], point[1] - other[1]) || 1;
      this.move((now[0] - before[0]) / pointers.size, (now[1] - before[1]) / pointers.size);
      if (other) this.zoom(apart(now) / apart(before), [(now[0] + other[0]) / 2, (now[1] + other[1]) / 2]);
    });
    for (const name of ["pointerup", "pointercancel"]) view.addEventListener(name, (event) => pointers.delete(event.pointerId));
    // The wheel scrolls the page until the graph has been clicked.
    const wheel = (event) => {
      if (event.ctrlKey || event.metaKey) this.zoom(2 ** (-Math.max(-40, Math.min(40, event.deltaY)) / 100), this.pointOf(event));
      else if (document.activeElement !== view || !this.move(-event.deltaX, -event.deltaY)) return;
      event.preventDefault();
    };
    view.addEventListener("wheel", wheel, { passive: false });
  }

  pointOf({ clientX, clientY }) {
    const { left, top } = this.view.getBoundingClientRect();
    return [clientX - left, clientY - top];
  }

  resize(width, height) {
    Object.assign(this, { width, height });
  }

  get fitting() {
    return Math.min(1, this.view.clientWidth / (this.width + 16), this.view.clientHeight / (this.height + 16));
  }

  // Returns whether it moved. Some of the graph always stays in view.
  move(right, down) {
    const kept = (at, size, room) => Math.max(Math.min(80, size) - size, Math.min(room - Math.min(80, size), at));
    const x = kept(this.x + right, this.width * this.scale, this.view.clientWidth);
    const y = kept(this.y + down, this.height * this.scale, this.view.clientHeight);
    const moved = x !== this.x || y !== this.y;
    Object.assign(this, { x, y });
    this.world.style.transform = `translate(${Math.round(x)}px, ${Math.round(y)}px) scale(${this.scale})`;
    return moved;
  }

  zoom(factor, [x, y] = [this.view.clientWidth / 2, this.view.clientHeight / 2]) {
    const scale = Math.max(Math.min(0.25, this.fitting), Math.min(2.5, this.scale * factor));
    const grown = scale / this.scale - 1;
    this.scale = scale;
    this.move((this.x - x) * grown, (this.y - y) * grown);
  }

  // Puts a point of the graph in the middle, or as near to it as leaves no needless empty space.
  centre(x, y, scale = this.scale) {
    const start = (at, size, room) => (size <= room ? (room - size) / 2 : Math.max(room - size, Math.min(0, room / 2 - at)));
    this.scale = scale;
    this.x = start(x * scale, this.width * scale, this.view.clientWidth);
    this.y = start(y * scale, this.height * scale, this.view.clientHeight);
    this.move(0, 0);
  }

  // Moves as little as brings a rectangle of the graph into view.
  reveal(x, y, width, height) {
    const needed = (from, size, room) => Math.max(16 - from, Math.min(0, room - 16 - from - size));
    const { scale, view } = this;
    this.move(needed(this.x + x * scale, width * scale, view.clientWidth), needed(this.y + y * scale, height * scale, view.clientHeight));
  }
}
