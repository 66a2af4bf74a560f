"""Exports a trained model: builds the graph, chooses its precision and checks it."""

import shutil
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
import torch

from shortlist_core.errors import InputError
from shortlist_core.evaluation.outcomes import evaluate_rows
from shortlist_core.format import schema
from shortlist_core.format.atomic import link_or_copy
from shortlist_core.format.compiled import is_of_coarse_pass
from shortlist_core.format.files import ModelFiles
from shortlist_core.format.manifest import Manifest, write_json
from shortlist_core.format.schema import COMPILED_FOLDER, TRUE_SCORES, ExportRecord, Figures
from shortlist_core.inputs import load_preprocessors
from shortlist_core.request.planner import Coverage
from shortlist_core.runtime.ranker import Ranker
from shortlist_core.system.progress import note, warn
from shortlist_export.compiled import bag_of, embeds_compiled, write_encoder_arrays, write_head_arrays
from shortlist_export.decoder.decoding import beam_width
from shortlist_export.encoder.assembly import assembled
from shortlist_export.encoder.bert import bert_graph, is_plain_bert
from shortlist_export.graph.files import load_graph
from shortlist_export.graphs import write_graphs
from shortlist_export.parity import ParityCheck, ParityError, int8_cost
from shortlist_export.precision.conversion import at_precision, measure_peaks
from shortlist_export.probes import probes
from shortlist_trainer.model import TrainedHead, TrainedModel
from shortlist_trainer.update.packing import with_coarse_pass

PRECISIONS = ("auto", "fp32", "fp16", "int8")
NOT_CARRIED_OVER = {
    TRUE_SCORES,
    schema.CATALOG,
    schema.OLD_LABEL_TEXTS,
    schema.LABEL_IDS,
    schema.HOLDOUT,
    schema.CALIBRATION,
}
"""An updated model has its own of these files, or none."""


def checked_precision(precision: str) -> str:
    if precision not in PRECISIONS:
        raise InputError(f"unknown precision {precision!r}; choose from {', '.join(PRECISIONS)}")
    return precision


def write_model(model: TrainedModel, folder: Path, precision: str, threads: int | None = None) -> Manifest:
    """Write the whole model folder into the empty `folder`."""
    model = model.remembering(model.values)
    if checked_precision(precision) in ("auto", "int8"):
        model = with_coarse_pass(model)
    return _Export(model, folder, threads).run(precision)


def write_update(old: ModelFiles, model: TrainedHead, folder: Path, threads: int | None) -> Manifest:
    """Likewise, at the precision of `old`. A model without an encoder keeps the one exported there."""
    if isinstance(model, TrainedModel):
        return write_model(model, folder, old.manifest.export.precision, threads)
    before, export = old.manifest, old.manifest.export
    old.verify(before.files)
    model.save(folder)
    files, table = write_graphs(
        load_graph(old.folder, schema.ENCODER_GRAPH), model.head, model.positions, export.precision, folder
    )
    files += write_head_arrays(model.head, "compiled" in before.engines, export.precision == "int8", folder)
    stale = set(filter(is_of_coarse_pass, before.files)).difference(files)  # the new tree is too sparse
    for name in before.files.keys() - stale - NOT_CARRIED_OVER:
        if not (folder / name).exists():
            link_or_copy(old.folder / name, folder / name)
    recorded: dict[str, Any] = {
        "beam": export.beam and beam_width(model.head),
        "table": export.table and table and table._asdict(),
    }
    recorded |= {"files": sorted({*export.files, *files} - stale), "longest_list": _longest_list(model)}
    shape: dict[str, Any] = {
        "label_count": len(model.catalog),
        "renumbered": model.label_ids is not None or None,
    }
    manifest = replace(before, head=model.head.settings(), training=model.record, **shape)
    inputs = probes(model, load_preprocessors(old)[0])
    values = torch.from_numpy(Ranker.load(old.folder, threads=threads)._features(inputs))
    parity = ParityCheck(inputs, values, model.head.on_values(), model.positions)
    record, _ = _checked(
        model, replace(export, **recorded), lambda r: replace(manifest, export=r), parity, folder, threads
    )
    return replace(manifest, export=record).write(folder)


class _Export:
    def __init__(self, model: TrainedModel, folder: Path, threads: int | None) -> None:
        self.model, self.folder, self.threads = model, folder, threads
        self.model.save(folder)
        self.parity, self.measured = ParityCheck.of(model), dict(model.measured)
        note("Exporting to ONNX")
        self.reference = model.record.validation.get(model.record.loss, {})

    def run(self, precision: str) -> Manifest:
        record = self._choose() if precision == "auto" else self._attempt(precision)
        if precision == "int8" and (cost := self._int8_cost(record)):
            warn(f"{cost}; --precision auto would have taken fp32")
        if self.model.encoder.pretrained and self.model.holdout:
            measure_peaks(self._graph("fp16"), self.model, self.measured, self.threads)
        write_json(self.folder / schema.MEASUREMENTS, self.measured, indent=None)
        note(f"Exported in {record.precision}: {record.reason}")
        record = replace(record, flat_temperature=self.measured.get("flat_temperature"))
        return self.model.manifest(record).write(self.folder)

    def _choose(self) -> ExportRecord:
        """A later export has no rows. It goes by what int8 cost on them, and by made-up inputs."""
        if self.model.record.no_holdout:
            return replace(self._attempt("fp32"), reason="no held-out rows could show what int8 costs")
        try:
            cost = self.measured.get("int8_cost") or self._int8_cost(record := self._attempt("int8"))
        except ParityError as error:
            cost = str(error)
        if cost:
            return replace(self._attempt("fp32"), reason=cost)
        return replace(
            record, reason=self.measured.get("int8_change", "int8 hardly moves the scores of made-up inputs")
        )

    def _int8_cost(self, record: ExportRecord) -> str | None:
        cost = self.measured.get("int8_cost") or int8_cost(record.parity, *self._compared)
        if self.model.holdout:
            self.measured["int8_cost"] = cost
        return cost

    def _graph(self, precision: str) -> ir.Model:
        tower = self.model.tower
        return bert_graph(tower, precision == "fp16") if is_plain_bert(tower) else self._traced

    @cached_property
    def _traced(self) -> ir.Model:
        from shortlist_export.encoder.tracing import trace_tower  # torch's exporter takes seconds to import

        return trace_tower(self.model.tower)

    def _attempt(self, precision: str) -> ExportRecord:
        model, folder, int8, pretrained = self.model, self.folder, precision == "int8", None
        if model.encoder.pretrained:
            pretrained = at_precision(self._graph(precision), precision, model, self.measured, self.threads)
        bag, compiled = bag_of(model, int8), embeds_compiled(model)
        shutil.rmtree(folder / COMPILED_FOLDER, ignore_errors=True)
        files, table = write_graphs(
            assembled(model, pretrained, bag), model.head, model.positions, precision, folder
        )
        files += [*write_head_arrays(model.head, compiled, int8, folder), TRUE_SCORES]
        if bag and compiled:
            files += write_encoder_arrays(model, bag._replace(table=None) if table else bag, folder)  # type: ignore[arg-type]
        recorded: dict[str, Any] = {
            "width": model.head.trunk.width,
            "beam": beam_width(model.head) if precision == "fp16" else None,
            "table": table._asdict() if table and compiled else None,
        }
        figures = self.measured.setdefault("validation", {})
        known = figures.get(precision, self.reference)
        record = ExportRecord(precision, files, _longest_list(model), validation=known, **recorded)
        record, ranker = _checked(model, record, model.manifest, self.parity, folder, self.threads)
        self._compared: tuple[Figures, Figures] = {}, {}
        if not (held := model.holdout) or model.record.no_holdout:
            return record
        labels, searches = (
            held.truth.named(model.catalog.names),
            model.head.searches and not model.second_stage,
        )
        found = evaluate_rows(ranker, held.inputs, labels, searches=searches).summary()
        self._compared = (trained := held.learned or self.reference), found
        if int8:
            top1, top5 = (100 * (found[key] - trained[key]) for key in ("top1", "top5"))
            self.measured["int8_change"] = (
                f"int8 changes top-1 on validation by {top1:+.2f} points, top-5 by {top5:+.2f}"
            )
        if not held.learned:
            figures[precision] = found
        return replace(record, validation=figures.get(precision, known))


def _longest_list(model: TrainedHead) -> int:
    return min(model.head.label_count, model.head.max_list_length)


def _checked(
    model: TrainedHead,
    record: ExportRecord,
    manifest: Callable[[ExportRecord], Manifest],
    parity: ParityCheck,
    folder: Path,
    threads: int | None,
) -> tuple[ExportRecord, Ranker]:
    """Check the written model as users will run it."""
    scores = np.zeros(0, np.float32) if model.true_scores is None else model.true_scores
    Coverage(scores, record.longest_list).save(folder)
    manifest(record).write(folder)
    gaps, ranker = parity.run(folder, record.precision, threads)
    return replace(record, parity=gaps), ranker
