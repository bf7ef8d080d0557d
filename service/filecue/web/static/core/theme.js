// Light or dark: the system's choice, unless the toggle has overruled it.

const KEY = "filecue-theme";
const system = matchMedia("(prefers-color-scheme: dark)");
const toggle = document.querySelector("#theme");
const systemTheme = () => (system.matches ? "dark" : "light");
const other = () => ((chosen ?? systemTheme()) === "dark" ? "light" : "dark");
let chosen = withStorage(() => localStorage.getItem(KEY));

function withStorage(use) {
  try {
    return use();
  } catch {
    // Where storage is blocked, the choice lasts as long as the page.
    return null;
  }
}

function apply() {
  document.documentElement.dataset.theme = chosen ?? systemTheme();
  toggle.textContent = other() === "dark" ? "Dark theme" : "Light theme";
}

toggle.addEventListener("click", () => {
  chosen = other() === systemTheme() ? null : other();
  withStorage(() => (chosen ? localStorage.setItem(KEY, chosen) : localStorage.removeItem(KEY)));
  apply();
});
system.addEventListener("change", apply);
apply();
