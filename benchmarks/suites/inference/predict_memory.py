"""Whether `shortlist predict --input --output` holds its memory level as the file grows."""

import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import cycle, islice
from pathlib import Path

import typer

from benchmarks.harness.models import run_measured
from benchmarks.harness.publishing import publish_table

ROUTES = [(".csv", ".csv"), (".jsonl", ".parquet"), (".parquet", ".parquet")]


def main(rows: int = 1_000_000) -> None:
    table = []
    with tempfile.TemporaryDirectory() as folder:
        model, flags = Path(folder, "model"), ("--encoder", "ngram", "--loss", "ce", "--threads", 1)
        run_measured("shortlist", "train", _data_file(Path(folder, "train.csv")), "--out", model, *flags)
        for given, wanted in ROUTES:
            line = {"Input": given, "Output": wanted}
            for count in (rows // 5, rows):
                source, output = (
                    _data_file(Path(folder, f"in{count}{given}"), count),
                    Path(folder, f"out{wanted}"),
                )
                cost = run_measured(
                    "shortlist", "predict", model, "--input", source, "--output", output, "--threads", 1
                )
                line[f"MB, {count:,} rows"] = f"{1e3 * cost['gigabytes']:.0f}"
            table.append(line)
    publish_table("predict-memory", table)


def _data_file(path: Path, count: int | None = None) -> Path:
    """Written by another process, since a child's peak memory starts from its parent's."""
    if not path.exists():
        with ProcessPoolExecutor(1) as pool:
            pool.submit(_write, path, count).result()
    return path


def _write(path: Path, count: int | None) -> None:
    """`count` rows whose texts all differ, or the phrases as they are."""
    import pandas

    from shortlist.demo import phrases_by_category

    pairs = [(text, label) for label, texts in list(phrases_by_category().items())[:150] for text in texts]
    if count:
        pairs = [
            (f"{text} {number}", label) for number, (text, label) in enumerate(islice(cycle(pairs), count))
        ]
    frame = pandas.DataFrame(pairs, columns=["text", "label"]).reset_index(names="id")
    writers = {
        ".csv": partial(frame.to_csv, index=False),
        ".jsonl": partial(frame.to_json, orient="records", lines=True),
        ".parquet": partial(
            frame.to_parquet, row_group_size=len(frame)
        ),  # one group is the hardest to stream
    }
    writers[path.suffix](path)


if __name__ == "__main__":
    typer.run(main)
