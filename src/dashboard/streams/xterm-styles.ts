// xterm.js writes <style> elements and `style` attributes, which the content policy refuses. The policy does allow the
// same rules through the CSS object model, so xterm gets elements that pass them on in that way.

/**
 * Holds until the function that it gives is called. It changes the page's own document, because xterm makes its
 * rows and its scroll bar there, whatever `documentOverride` says.
 */
export function passStylesOn(): () => void {
  const sheets: CSSStyleSheet[] = [];
  const create = document.createElement.bind(document);
  function createElement(tag: string): HTMLElement {
    if (tag === "style") {
      const sheet = new CSSStyleSheet();
      sheets.push(sheet);
      document.adoptedStyleSheets.push(sheet);
      return Object.defineProperty(create("template"), "textContent", {
        set: (rules: string) => sheet.replaceSync(rules),
      });
    }
    const element = create(tag);
    const set = element.setAttribute.bind(element);
    element.setAttribute = (name, value) =>
      name === "style" ? void Object.assign(element.style, { cssText: value }) : set(name, value);
    return element;
  }
  Object.assign(document, { createElement });
  return () => {
    Reflect.deleteProperty(document, "createElement");
    document.adoptedStyleSheets = document.adoptedStyleSheets.filter((sheet) => !sheets.includes(sheet));
  };
}
