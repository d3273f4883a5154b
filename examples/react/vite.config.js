// It works without these headers, but a CPU then has only one thread.
const headers = {
  "cross-origin-opener-policy": "same-origin",
  "cross-origin-embedder-policy": "require-corp",
};

export default { base: "./", server: { headers }, preview: { headers } };
