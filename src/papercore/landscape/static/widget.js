// The host in a notebook. The controls are ipywidgets, linked to this model in the browser.

export default {
  render({ model, el }) {
    const { buffer, byteOffset, byteLength } = model.get("numbers");
    const numbers = new Float32Array(buffer.slice(byteOffset, byteOffset + byteLength));
    const scene = model.get("scene");
    el.style.color = "var(--jp-ui-font-color0, inherit)";
    const explorer = mountExplorer(el, scene, numbers, (key) => model.get(key));
    for (const { key } of scene.controls) model.on(`change:${key}`, explorer.draw);
    // JupyterLab would take the arrow keys and Enter from the controls, to move between cells.
    const keepKeys = ({ target }) => {
      if (target.closest?.(".papercore-explorer")) target.dataset.lmSuppressShortcuts = "true";
    };
    document.addEventListener("focusin", keepKeys);
    return () => {
      document.removeEventListener("focusin", keepKeys);
      explorer.remove();
    };
  },
};
