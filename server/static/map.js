// The nodes and their peers, on a canvas, since ten thousand elements would be slow.

import { clip, colour } from "./dom.js";

const GAP = 10;
const OPACITY = { ready: 1, claimed: 0.65, allocated: 0.35, finished: 0.35 };

export class ClusterMap {
  #canvas;
  #boxes = [];
  #cell = 0;

  constructor(canvas) {
    this.#canvas = canvas;
  }

  draw(nodes, selected) {
    const canvas = this.#canvas;
    const width = canvas.parentElement.clientWidth;
    const height = this.#layOut(nodes, width);
    // Browsers draw nothing on a canvas that is too tall.
    const scale = Math.min(devicePixelRatio, 16000 / height);
    Object.assign(canvas, { width: width * scale, height: height * scale });
    Object.assign(canvas.style, { width: `${width}px`, height: `${height}px` });
    const pen = canvas.getContext("2d");
    const { color: ink, borderTopColor: idle } = getComputedStyle(canvas);
    const cell = this.#cell;
    const side = cell - (cell > 8 ? 2 : 1);
    pen.scale(scale, scale);
    pen.font = "11px system-ui, sans-serif";
    pen.lineWidth = 2;
    for (const { node, x, y, columns, label, room } of this.#boxes) {
      pen.globalAlpha = 1;
      pen.fillStyle = pen.strokeStyle = ink;
      const title = node.state === "ready" ? node.name : `${node.name} · ${node.state}`;
      if (label) pen.fillText(clip(title, Math.floor(room / 6)), x, y - 4, room);
      node.workers.forEach((worker, peer) => {
        const square = [x + (peer % columns) * cell, y + Math.floor(peer / columns) * cell, side, side];
        pen.globalAlpha = worker ? OPACITY[worker[3]] : node.state === "ready" ? 1 : 0.35;
        pen.fillStyle = worker ? colour(worker[0]) : idle;
        pen.fillRect(...square);
        pen.globalAlpha = 1;
        if (worker && worker.slice(0, 3).join("/") === selected) pen.strokeRect(...square);
      });
    }
  }

  #layOut(nodes, width) {
    const peers = nodes.reduce((sum, node) => sum + node.peers, 0);
    const cell = (this.#cell = peers <= 400 ? 22 : peers <= 2500 ? 11 : 6);
    const label = nodes.length <= 200 ? 16 : 0;
    const gap = label ? GAP : 3;
    let [x, top, bottom] = [1, 1, 1];
    this.#boxes = nodes.map((node) => {
      const shaped = node.peers <= 8 ? 4 : node.peers <= 10 ? 5 : Math.max(8, Math.ceil(node.peers / 8));
      const columns = Math.max(1, Math.min(node.peers, shaped, Math.floor(width / cell)));
      const room = Math.max(columns * cell, label ? 88 : 0);
      if (x > 1 && x + room > width) [x, top] = [1, bottom + gap];
      const box = { node, x, y: top + label, columns, rows: Math.ceil(node.peers / columns), label, room };
      x += room + gap;
      bottom = Math.max(bottom, box.y + box.rows * cell);
      return box;
    });
    return bottom;
  }

  // The node, peer and worker under the pointer, if any.
  at({ offsetX, offsetY }) {
    for (const { node, x, y, columns } of this.#boxes) {
      const [column, row] = [Math.floor((offsetX - x) / this.#cell), Math.floor((offsetY - y) / this.#cell)];
      const peer = row * columns + column;
      if (column >= 0 && column < columns && row >= 0 && peer < node.peers) {
        return { node, peer, worker: node.workers[peer] };
      }
    }
    return null;
  }
}
