// This module copies a remedy's command.
import { announce } from "./outcome.js";

export function copyCommands() {
  document.addEventListener("click", async ({ target }) => {
    const command = target.dataset.copy;
    if (!command) return;
    getSelection().selectAllChildren(target.nextSibling);
    // A browser has navigator.clipboard only over TLS and on loopback.
    const copied = await (navigator.clipboard?.writeText(command).then(() => true, () => false) ?? document.execCommand("copy"));
    announce(`${copied ? "Copied" : "Selected, for you to copy"}: ${command}`);
  });
}
