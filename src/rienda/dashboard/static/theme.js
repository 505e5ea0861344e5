// Runs before the first paint, so that a chosen theme never flashes the other.
{
  const root = document.documentElement;
  const system = matchMedia("(prefers-color-scheme: dark)");
  const announce = () => document.dispatchEvent(new Event("rienda:theme"));
  if (localStorage.theme) root.dataset.theme = localStorage.theme;
  system.addEventListener("change", announce);

  document.addEventListener("click", (event) => {
    if (event.target.id !== "theme") return;
    const dark = root.dataset.theme ? root.dataset.theme === "dark" : system.matches;
    localStorage.theme = root.dataset.theme = dark ? "light" : "dark";
    announce();
  });
}
