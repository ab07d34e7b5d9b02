// Put before each widget's own script.

/** Build an element. Children that are strings become text nodes, never markup. */
function h(tag, attributes = {}, ...children) {
  const [name, ...classes] = tag.split(".");
  const node = document.createElement(name);
  node.classList.add(...classes);
  for (const [key, value] of Object.entries(attributes)) {
    if (key.startsWith("on")) node.addEventListener(key.slice(2), value);
    else if (value !== false) node.setAttribute(key, value);
  }
  node.append(...children);
  return node;
}

/** A button that shows a 16 by 16 line drawing. */
function iconButton(label, drawing, onclick) {
  const button = h("button.dn-button.dn-icon", { type: "button", title: label, "aria-label": label, onclick });
  button.innerHTML = `<svg viewBox="0 0 16 16" aria-hidden="true"><path d="${drawing}"/></svg>`;
  return button;
}

const ZOOM_IN = "M7 2a5 5 0 100 10A5 5 0 007 2zM11 11l3.5 3.5M5 7h4M7 5v4";
const ZOOM_OUT = "M7 2a5 5 0 100 10A5 5 0 007 2zM11 11l3.5 3.5M5 7h4";

function textButton(label, onclick, title = false) {
  return h("button.dn-button", { type: "button", title, onclick }, label);
}

/** Keep JupyterLab's own shortcuts, which delete and move cells, away from this element. */
const OWN_KEYS = { "data-lm-suppress-shortcuts": "true" };

function clamp(value, low, high) {
  return Math.min(Math.max(value, low), high);
}

/** Ask the kernel. Resolves to its reply, with `buffers`, or rejects with its reason. */
function request(model, kind, content = {}, buffers = []) {
  const id = Math.random().toString(36).slice(2);
  return new Promise((resolve, reject) => {
    const listen = (reply, received) => {
      if (reply.id !== id) return;
      model.off("msg:custom", listen);
      if (reply.error) reject(new Error(reply.error));
      else resolve({ ...reply, buffers: received });
    };
    model.on("msg:custom", listen);
    model.send({ ...content, kind, id }, undefined, buffers);
  });
}

/**
 * Keep following the kernel after a slow start. If a widget's script takes over 2 s to load, as it can on a busy page,
 * anywidget 0.11 still draws it but rejects every message to it, so it would show old results for good. An empty
 * message tells whether that has happened. If so, messages go straight to ipywidgets, and the state is sent again.
 */
function initialize({ model }) {
  const widget = model.set({}); // returns the model that `model` is a proxy for
  widget?._handle_comm_msg?.({ content: { data: {} } }).catch(() => {
    const base = Object.getPrototypeOf(widget.constructor.prototype);
    widget.comm?.on_msg(base._handle_comm_msg.bind(widget));
    request(model, "state");
  });
}

/** Call `draw` now, and whenever one of the traits changes. */
function watch(model, names, draw) {
  for (const name of names) model.on(`change:${name}`, () => draw());
  draw();
}

/** Run `task` one call at a time. Calls made meanwhile collapse into one more run, so stale work is never queued. */
function latest(task) {
  let running = false;
  let again = false;
  return async () => {
    again = true;
    if (running) return;
    running = true;
    try {
      while (again) {
        again = false;
        await task();
      }
    } finally {
      running = false;
    }
  };
}

function bytesOf(view) {
  return new Uint8Array(view.buffer, view.byteOffset, view.byteLength);
}
