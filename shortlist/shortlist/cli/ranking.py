"""The commands that take a TARGET: `predict`, `evaluate`, `bench` and `info`."""

import json
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, cast

from typer import Argument, Exit, Option

from shortlist.cli import arguments
from shortlist.output_files import check_destination
from shortlist_core.errors import InputError
from shortlist_core.format.schema import Description
from shortlist_core.request.options import DEFAULT_K, Options
from shortlist_core.system.extras import needs_extra

LIST_FILE = "one a line, or a table's label column"
WORSE = 3
"""The exit code of a failed gate. A user's mistake has 2, and a crash 1."""


def predict(
    target: arguments.Target,
    inputs: Annotated[
        list[str] | None,
        Argument(help="Texts, paths of images, or vectors, records or histories as JSON.", metavar="INPUT"),
    ] = None,
    input_file: Annotated[
        Path | None, Option("--input", help="A file of inputs, a folder of images, or - for standard input.")
    ] = None,
    output: Annotated[
        Path | None, Option(help="Write the rows with their labels to a .csv, .tsv, .jsonl or .parquet file.")
    ] = None,
    k: Annotated[
        int | None,
        Option(help="The most labels to return.", show_default=f"{DEFAULT_K}, or no cap with --coverage"),
    ] = None,
    epsilon: arguments.Epsilon = None,
    min_score: Annotated[float | None, Option(help="Drop labels less probable than this.")] = None,
    coverage: Annotated[
        float | None, Option(help="Make lists just long enough to hold the true label this often, as 0.95.")
    ] = None,
    allow: Annotated[
        list[str] | None, Option(help="Rank only this label; repeat for more.", metavar="LABEL")
    ] = None,
    allow_file: Annotated[Path | None, Option(help=f"Rank only this file's labels: {LIST_FILE}.")] = None,
    deny: Annotated[
        list[str] | None, Option(help="Never return this label; repeat for more.", metavar="LABEL")
    ] = None,
    deny_file: Annotated[Path | None, Option(help=f"Never return this file's labels: {LIST_FILE}.")] = None,
    ignore_unknown: Annotated[
        bool, Option("--ignore-unknown", help="Pass over allowed or denied labels that the model never knew.")
    ] = False,
    where: Annotated[
        str | None,
        Option(help='Rank only labels whose attributes pass, as {"price": {"max": 20}}.', metavar="JSON"),
    ] = None,
    min_familiarity: Annotated[
        float | None,
        Option(help="Give no label to inputs less familiar than this, as 0.05. Each row's figure is shown."),
    ] = None,
    boost: Annotated[
        str | None,
        Option(help='Multiply scores, as [{"where": {"brand": "Makita"}, "by": 2}].', metavar="JSON"),
    ] = None,
    max_per: Annotated[
        str | None, Option(help='The most labels that may share a value, as {"brand": 2}.', metavar="JSON")
    ] = None,
    offset: Annotated[
        int | None, Option(help="Skip so many labels, for a later page. The first has 0.")
    ] = None,
    include: Annotated[
        list[str] | None,
        Option(help="Give each label's text, or an attribute; repeat for more.", metavar="NAME"),
    ] = None,
    repeats: arguments.Repeats = None,
    as_json: arguments.Json = False,
    input_column: arguments.InputColumn = None,
    encoding: arguments.Encoding = None,
    engine: arguments.Engine = "auto",
    device: arguments.Device = "cpu",
    threads: arguments.Threads = None,
) -> None:
    """Rank labels for inputs. A bad row gets its error, the others their answers, and the exit code is 2."""
    from shortlist.cli.targets import description_of, open_target
    from shortlist.predict.prediction import WRITERS, Source, label_list, rank_rows, readable
    from shortlist_core.data.columns import Columns
    from shortlist_core.data.readers.text_files import check_encoding

    check_encoding(encoding)
    if bool(inputs) == bool(input_file):
        raise InputError("give either inputs as arguments or --input FILE")
    allowed, denied = label_list(allow, allow_file, encoding), label_list(deny, deny_file, encoding)
    options = Options(
        k, epsilon, min_score, coverage, allowed, denied, repeats, where, ignore_unknown, min_familiarity
    )
    options = replace(options, boost=boost, max_per=max_per, offset=offset, include=include)
    if output:
        check_destination(output, WRITERS, [input_file, allow_file, deny_file])
    with readable(input_file) as path, open_target(target, threads, engine, device) as model:
        source = (
            Source.of_file(path, Columns(input_column, model=description_of(model, target)), encoding)
            if path
            else Source.of_arguments(inputs or [])
        )
        rank_rows(model, source, options, output, as_json)


def evaluate(
    target: arguments.Target,
    data: arguments.Data,
    labels: arguments.Labels = None,
    epsilon: arguments.Epsilon = None,
    as_json: arguments.Json = False,
    report: Annotated[
        Path | None, Option(help="Write charts and the worst mistakes to this HTML file.")
    ] = None,
    per_label: Annotated[
        Path | None, Option(help="Write each label's figures to a .csv, .tsv, .jsonl or .parquet file.")
    ] = None,
    against: Annotated[
        str | None,
        Option(
            help=f"Compare with this model; exit with {WORSE} if TARGET is clearly worse.", metavar="OTHER"
        ),
    ] = None,
    metric: Annotated[
        str | None,
        Option(
            help="The figure that decides that.", show_default="top1; ndcg5 for sets, ndcg10 for histories"
        ),
    ] = None,
    margin: Annotated[
        float | None, Option(help="A loss that is accepted; 0.01 is one point.", show_default="0")
    ] = None,
    input_column: arguments.InputColumn = None,
    label_column: arguments.LabelColumn = None,
    label_separator: arguments.LabelSeparator = None,
    multi_label: arguments.MultiLabel = False,
    weight_column: arguments.WeightColumn = None,
    grade_column: Annotated[
        str | None, Option(help="How relevant each label is, for NDCG.", show_default="grades or grade")
    ] = None,
    user_column: arguments.UserColumn = None,
    time_column: Annotated[str | None, Option(help="What orders a user's events.")] = None,
    basket_column: arguments.BasketColumn = None,
    since: Annotated[
        str | None,
        Option(help="Judge all events from this time on.", show_default="each user's last", metavar="TIME"),
    ] = None,
    repeats: arguments.Repeats = None,
    encoding: arguments.Encoding = None,
    engine: arguments.Engine = "auto",
    device: arguments.Device = "cpu",
    threads: arguments.Threads = None,
) -> None:
    """Measure accuracy, precision, recall, NDCG and calibration on labelled rows, with 95% intervals."""
    from shortlist.cli.targets import open_judged
    from shortlist.display import print_summary
    from shortlist.report.judging import Rival, default_metric, judge
    from shortlist.report.tables import TABLE_ENDINGS, write_table
    from shortlist_core.data.columns import Columns
    from shortlist_core.data.examples import Examples
    from shortlist_core.data.readers.text_files import check_encoding
    from shortlist_core.evaluation.by_label import label_table
    from shortlist_core.evaluation.comparison import Gate
    from shortlist_core.evaluation.judged_rows import as_baskets, examples_to_judge, warn_of_repeats

    check_encoding(encoding)
    options = Options(epsilon=epsilon, repeats=repeats)  # a wrong value is reported before the slow steps
    if against is None and (metric, margin) != (None, None):
        raise InputError("--metric and --margin set the gate of a comparison; give --against too")
    if per_label:
        check_destination(per_label, TABLE_ENDINGS, [data, labels])
    if report:
        check_destination(report, (".html", ".htm"), [data, labels])
        with needs_extra("cpu", "The report"):
            from shortlist.report.findings import Evaluation
            from shortlist.report.page import write_report
    columns = Columns(input_column, label_column, None, time_column, weight_column)
    columns = replace(
        columns, user=user_column, grade=grade_column, separator=label_separator, multilabel=multi_label
    )

    def read(described: Description) -> Examples:
        rows = examples_to_judge(
            data, labels, replace(columns, model=described, basket=basket_column), encoding, since
        )
        return as_baskets(rows) if rows.columns.basket else rows

    if against == "":  # an unset variable must not open a pipeline's gate
        raise InputError("--against is empty; give a model folder, or grpc://HOST:PORT/NAME")
    with open_judged([target, *filter(None, [against])], threads, engine, device) as (model, *others):
        gate = Gate(default_metric(model.described) if metric is None else metric, margin or 0.0)
        found = judge(target, model, read, options, Rival(against, others[0], gate) if against else None)
        summary = found.summary
        if not (model.described.repeats if repeats is None else repeats):
            warn_of_repeats(found.examples)
        if as_json:
            print(json.dumps(summary))
        else:
            print_summary(summary)
        if per_label:
            write_table(
                per_label, label_table(found.outcomes, summary["unseen_labels"], found.rival_outcomes)
            )
        if report:
            write_report(
                report, found.model, Evaluation(target, found.examples, options, found.outcomes, summary)
            )
    if against and summary["against"]["worse"]:
        raise Exit(WORSE)


def bench(
    target: arguments.Target,
    data: Annotated[Path, Argument(help="Inputs like the real ones; with labels, accuracy is measured too.")],
    concurrency: Annotated[str, Option(help="Numbers of callers.", metavar="N,...")] = "1,8,32",
    batch_size: Annotated[str, Option(help="Rows in a request.", metavar="N,...")] = "1,32",
    rate: Annotated[
        str | None,
        Option(help="Requests a second.", metavar="N,...", show_default="25, 50 and 75% of the most found"),
    ] = None,
    seconds: Annotated[float, Option(help="The length of each run.")] = 2.0,
    rows: Annotated[int, Option(help="How many random rows of DATA to use.")] = 1_000,
    k: Annotated[int, Option(help="How many labels to ask for.")] = DEFAULT_K,
    epsilon: arguments.Epsilon = None,
    as_json: arguments.Json = False,
    plot: Annotated[Path | None, Option(help="Draw the figures in this .png, .svg or .pdf file.")] = None,
    labels: arguments.Labels = None,
    input_column: arguments.InputColumn = None,
    label_column: arguments.LabelColumn = None,
    encoding: arguments.Encoding = None,
    engine: arguments.Engine = "auto",
    device: arguments.Device = "cpu",
    threads: arguments.Threads = None,
) -> None:
    """Measure a model's latency and throughput, in process or served."""
    from shortlist.bench.session import Session, environment
    from shortlist.bench.settings import BenchSettings, Workload, number_list
    from shortlist.bench.tables import print_figures
    from shortlist.cli.targets import description_of, open_target
    from shortlist_core.data.columns import Columns
    from shortlist_core.data.readers.text_files import check_encoding
    from shortlist_core.evaluation.outcomes import epsilon_matters
    from shortlist_core.system.cpus import usable_cpus

    check_encoding(encoding)
    rates = None if rate is None else number_list("--rate", rate)
    callers, sizes = number_list("--concurrency", concurrency), number_list("--batch-size", batch_size)
    settings = BenchSettings(Options(k, epsilon), callers, sizes, rates, seconds)
    if plot:
        check_destination(plot, (".png", ".svg", ".pdf"), [data, labels])
        with needs_extra("cpu", "The plot"):
            from shortlist.bench.plot import write_plot
    served = "://" in target
    local = {} if served else {"engine": engine, "device": device, "threads": threads or usable_cpus()}
    with open_target(target, threads, engine, device) as model:
        columns = Columns(input_column, label_column, model=description_of(model, target))
        workload = Workload.read(data, labels, columns, rows, encoding)
        figures = {"target": target, "served": served, **local, "rows": len(workload.inputs), "k": k}
        figures |= {"epsilon": epsilon, "seconds": seconds, "environment": environment()}
        session = Session(model, workload, settings)
        figures |= session.measure() | {"decoding": []}
        if epsilon_matters(model, workload.inputs):
            with nullcontext() if served else open_target(target, threads, "flat", device) as flat:
                figures["decoding"] = session.sweep_decoding(flat)
    if as_json:
        print(json.dumps(figures))
    else:
        print_figures(figures)
    if plot:
        write_plot(plot, figures)


def info(
    target: Annotated[str, Argument(help="A model folder, a repository, or grpc://HOST:PORT/NAME.")],
    as_json: arguments.Json = False,
) -> None:
    """Describe a model or a repository's versions, and check that their files are whole."""
    from shortlist.cli.targets import description_of, open_target
    from shortlist.describing import describe_folder, describe_served

    if "://" in target:
        with open_target(target) as client:
            describe_served(cast(Any, client).info(), description_of(client, target), as_json)
    else:
        describe_folder(Path(target), as_json)
