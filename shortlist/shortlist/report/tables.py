"""Writes a whole table to a file, in the formats of `predict --output`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from shortlist.output_files import whole_file
from shortlist.predict.output import delimited, inert_text, json_text, utf8
from shortlist_core.system.extras import needs_extra

TABLE_ENDINGS = (".csv", ".tsv", ".jsonl", ".ndjson", ".parquet")


def write_table(path: Path, lines: Sequence[Mapping[str, Any]], columns: Sequence[str] = ()) -> None:
    """`columns` head a table without lines. In CSV and TSV, a cell that a spreadsheet would run is text."""
    ending, columns = path.suffix.lower(), list(lines[0] if lines else columns)
    with whole_file(path) as file:
        if ending == ".parquet":
            with needs_extra("cpu", "Writing Parquet"):
                import pyarrow.parquet
            table = pyarrow.table({name: [line[name] for line in lines] for name in columns})
            pyarrow.parquet.write_table(table, file, compression="zstd")
        elif ending in (".csv", ".tsv"):
            records = [columns, *(line.values() for line in lines)]
            file.write(
                delimited((map(inert_text, record) for record in records), "," if ending == ".csv" else "\t")
            )
        else:
            file.writelines(utf8(json_text(line) + "\n") for line in lines)
