"""Writes results into the docs."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, SupportsFloat

DOCS = Path(__file__).parents[2] / "docs"

Rows = Sequence[Mapping[str, object]]


def percent(fraction: SupportsFloat) -> str:
    return f"{100 * float(fraction):.1f}"


def pair(fractions: Sequence[float] | Any) -> str:
    return " / ".join(map(percent, fractions))


def gaps(differences: Sequence[float] | Any) -> str:
    """Differences of fractions, in points."""
    return " / ".join(f"{100 * float(difference):+z.1f}" for difference in differences)


def microseconds(seconds: float) -> str:
    return f"{1e6 * seconds:,.{int(seconds < 1e-5)}f}"


def publish_table(name: str, rows: Rows, writes: bool = True) -> None:
    """Print a table, and write it between its markers. A row may leave columns out."""
    columns = list(dict.fromkeys(column for row in rows for column in row))
    cells = [[str(row.get(column, "")) for column in columns] for row in rows]
    table = "".join(f"| {' | '.join(line)} |\n" for line in [columns, ["---"] * len(columns), *cells])
    print(table, flush=True)
    start, end = f"<!-- table: {name} -->\n", "<!-- end -->"
    markers = re.compile(f"{re.escape(start)}.*?{end}", re.DOTALL)
    for page in DOCS.rglob("*.md") if writes else ():
        text = page.read_text(encoding="utf-8")
        if markers.search(text):
            page.write_text(markers.sub(lambda _: f"{start}{table}{end}", text), encoding="utf-8")


def publish_plot(name: str, png: bytes) -> None:
    (DOCS / "benchmarks" / f"{name}.png").write_bytes(png)
