// Sorts numbers by their data-value, and all else by its text. Cells without a value go last.
for (const heading of document.querySelectorAll("table.sortable thead th")) {
  heading.addEventListener("click", () => {
    const body = heading.closest("table").tBodies[0];
    const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
    for (const other of heading.parentElement.cells) other.removeAttribute("aria-sort");
    heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
    const compare = (first, second) => {
      const [a, b] = [first, second].map((row) => row.cells[heading.cellIndex]);
      if (!heading.classList.contains("number")) {
        return sign * a.textContent.localeCompare(b.textContent, "en", { numeric: true });
      }
      const [x, y] = [a, b].map((cell) => cell?.dataset.value ?? "");  // a skipped row has fewer cells
      return (x === "") - (y === "") || sign * (x - y);
    };
    body.append(...[...body.rows].sort(compare));
  });
}
