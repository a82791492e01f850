// Sorting by a column. The first click puts the best row first, and the next reverses the order.

function compare(a, b, sign) {
  const [aHasValue, bHasValue] = [a, b].map(cell => "value" in cell.dataset);
  if (aHasValue !== bHasValue) return bHasValue - aHasValue; // a cell without a value goes last, in either direction
  if (aHasValue) return sign * (a.dataset.value - b.dataset.value);
  return sign * a.textContent.localeCompare(b.textContent, "en", { numeric: true });
}

function sortBy(header) {
  const reversed = { ascending: "descending", descending: "ascending" };
  const order = reversed[header.getAttribute("aria-sort")] ?? header.dataset.first;
  for (const other of header.parentNode.children) other.removeAttribute("aria-sort");
  header.setAttribute("aria-sort", order);

  const body = header.closest("table").tBodies[0];
  const [column, sign] = [header.cellIndex, order === "ascending" ? 1 : -1];
  body.append(...[...body.rows].sort((a, b) => compare(a.cells[column], b.cells[column], sign)));
}

for (const header of document.querySelectorAll(".sortable th")) {
  header.addEventListener("click", () => sortBy(header));
}
