"""`shortlist predict`: its controls, and what it prints."""

import io
import json
import sys

import numpy as np
import pytest

from shortlist import Ranker
from tests.model_fixtures import write_csv

TEXT = "infection of the lung"


@pytest.fixture(scope="module")
def tree(tree_model):
    return Ranker.load(tree_model, threads=1)


def test_it_prints_one_line_for_each_row(cli, tree_model, tree, tmp_path):
    path = write_csv(tmp_path / "a.csv", [("fever", 1), ("", 2), ("cough", 3)], header=("text", "id"))
    result = cli("predict", tree_model, "--input", path, "--k", 2, "--json", code=2)
    first, blank, last = result.json
    assert first["labels"] == tree.rank("fever", 2).labels
    assert blank == {"error": "the text is blank"}
    assert list(last) == ["labels", "scores"]
    assert "1 of 3" in result.err and "line 3" in result.err


@pytest.mark.parametrize("options", [{"k": 9}, {"epsilon": 0.001}, {"min_score": 0.05}, {"coverage": 0.6}])
def test_a_flag_gives_what_its_keyword_does(cli, tree_model, tree, options):
    ((name, value),) = options.items()
    (printed,) = cli("predict", tree_model, TEXT, f"--{name.replace('_', '-')}", value, "--json").json
    expected = tree.rank(TEXT, **options)
    assert (printed["labels"], printed["scores"]) == (
        expected.labels,
        pytest.approx(expected.scores, abs=1e-4),
    )
    assert expected != tree.rank(TEXT)


def test_the_engine_is_passed_on(cli, tree_model):
    (printed,) = cli("predict", tree_model, TEXT, "--engine", "flat", "--json").json
    assert printed["scores"] == pytest.approx(Ranker.load(tree_model, engine="flat").rank(TEXT).scores)
    assert "unknown engine" in cli("predict", tree_model, TEXT, "--engine", "fast", code=2).err
    assert "tpu" in cli("predict", tree_model, TEXT, "--device", "tpu", code=2).err


def test_filters_join_their_flags_and_files(cli, tree_model, tree, tmp_path):
    a, b, c, d = tree.labels[:4]
    (tmp_path / "stock.txt").write_bytes(f"\ufeff{a}\r\n\r\n{b}\r\n{c}\r\n".encode())
    write_csv(tmp_path / "seen.csv", [(1, b)], header=("id", "Label"))
    filters = ["--allow-file", "stock.txt", "--allow", d, "--deny-file", "seen.csv", "--deny", c]
    assert set(cli("predict", tree_model, TEXT, *filters, "--json").json[0]["labels"]) == {a, d}


def test_an_empty_list_file_is_an_empty_list(cli, tree_model, tmp_path):
    (tmp_path / "none.txt").touch()
    assert "(no label)" in cli("predict", tree_model, TEXT, "--allow-file", "none.txt").out
    assert len(cli("predict", tree_model, TEXT, "--deny-file", "none.txt", "--json").json[0]["labels"]) == 5


def test_a_refused_option_stops_the_run_and_blames_no_row(cli, tree_model, text_server, tree_rows, tmp_path):
    for target in (tree_model, f"grpc://{text_server.address}/text"):
        result = cli(
            "predict", target, "--input", tree_rows, "--deny", "no such", "--output", "o.csv", code=2
        )
        assert "'no such'" in result.err and "line" not in result.err
    assert not list(tmp_path.iterdir())


def test_a_truncated_list_is_said_to_be(cli, vector_model):
    arguments = ["predict", vector_model, json.dumps([0.0] * 24), "--coverage", 0.99, "--k", 1]
    result = cli(*arguments, "--json")
    assert result.json[0]["truncated"] is True
    assert "1 list(s) were truncated by --k" in result.err
    assert "truncated" in cli(*arguments).out


def test_vectors_come_as_arguments_or_from_a_matrix(cli, vector_model, vectors, tmp_path):
    rows = vectors[0][:3]
    np.save(tmp_path / "rows.npy", rows)
    expected = [ranking.labels for ranking in Ranker.load(vector_model).rank_many(rows)]
    for inputs in ([json.dumps(row.tolist()) for row in rows], ["--input", "rows.npy"]):
        assert [line["labels"] for line in cli("predict", vector_model, *inputs, "--json").json] == expected
    assert "input 1: the vector has 2 values" in cli("predict", vector_model, "[1, 2]", code=2).err


def test_a_written_vector_is_text_to_a_text_model(cli, tree_model, tree):
    assert cli("predict", tree_model, "[1, 2]", "--json").json[0]["labels"] == tree.rank("[1, 2]").labels


def test_an_input_cannot_drive_the_terminal(cli, tree_model):
    assert cli("predict", tree_model, "\x1b[2Jfever [bold]").out.startswith("\\x1b[2Jfever [bold]\n")


def test_images_come_as_paths_or_in_a_folder(cli, image_model, image_pairs, tmp_path):
    (tmp_path / "my photos").mkdir()
    names = [f"my photos/é {number}.png" for number in range(3)]
    for name, (content, _) in zip(names, image_pairs, strict=False):
        (tmp_path / name).write_bytes(content)
    expected = [Ranker.load(image_model).rank(content).labels for content, _ in image_pairs[:3]]
    for inputs in (names, ["--input", "my photos"]):
        assert [line["labels"] for line in cli("predict", image_model, *inputs, "--json").json] == expected
    assert "lost.png" in cli("predict", image_model, "lost.png", code=2).err


def test_a_narrow_output_encoding_gets_escapes(cli, tree_model, monkeypatch):
    monkeypatch.setattr(sys, "stdout", narrow := io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True))
    cli("predict", tree_model, "é")
    assert narrow.buffer.getvalue().startswith(b"\\xe9")
