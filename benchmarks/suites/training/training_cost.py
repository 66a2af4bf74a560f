"""What training costs: flat against a tree and a filter tree, and with ten times the rows."""

import numpy as np
import pyarrow.parquet as pq

from benchmarks.harness.models import WORK, split_file, trained
from benchmarks.harness.publishing import publish_table
from benchmarks.harness.tree_cases import tree_case
from benchmarks.suites.decoding.searches import filter_tree

NGRAM = ("--encoder", "ngram")
LARGE = "geonames_100k"


def tenth(by_label: bool) -> tuple[str, int, int]:
    """Writes a tenth of the large set's training rows. Returns its name, rows and labels."""
    table, generator = pq.read_table(split_file(None, LARGE, "train")), np.random.default_rng(0)
    _, groups = np.unique(table["label"].to_numpy(), return_inverse=True)
    groups = groups if by_label else np.arange(len(table))
    table = table.filter(generator.permutation(groups.max() + 1)[groups] % 10 == 0)
    folder = WORK / "data" / f"{LARGE}_tenth_of_{'labels' if by_label else 'rows'}"
    folder.mkdir(exist_ok=True)
    pq.write_table(table, folder / "train.parquet")
    return folder.name, len(table), len(table["label"].unique())


def main() -> None:
    rows = []
    for case in map(tree_case, ("1k", "10k", "100k")):
        flat, tree = (
            trained(None, case.name, *NGRAM, *flags)[1] for flags in (("--head", "flat"), case.flags)
        )
        rows.append(
            {
                "Data set": case.name,
                "`--head flat`, CPU s": f"{flat['cpu_seconds']:.0f}",
                "`--head tree` costs": f"{tree['cpu_seconds'] / flat['cpu_seconds']:.1f}x",
                "A filter tree's nodes alone, CPU s": f"{filter_tree(case)[1]:.1f}",
            }
        )
    publish_table("tree-training", rows)

    rows, whole = [], trained(None, LARGE, *NGRAM)[1]["cpu_seconds"]
    for title, by_label in (
        ("A random tenth of the rows", False),
        ("All rows of a tenth of the labels", True),
    ):
        name, count, labels = tenth(by_label)
        seconds = trained(WORK / "data", name, *NGRAM, "--head", "tree")[1]["cpu_seconds"]
        facts = {"Rows": f"{count:,}", "Labels": f"{labels:,}", "CPU s": f"{seconds:.0f}"}
        rows.append({"Part of the set": title, **facts, "The whole set costs": f"{whole / seconds:.1f}x"})
    publish_table("training-growth", rows)


if __name__ == "__main__":
    main()
