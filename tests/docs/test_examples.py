"""Runs the examples of the README and the manual, page by page, on small data.

The default encoders are swapped for small ones. tests/serving/test_documented_calls.py has the examples
that need a token.
"""

import re
import shlex
import shutil
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import trustme
import typer.main

from benchmarks.__main__ import PARTS
from shortlist.cli import app, main
from shortlist_serving.supervisor.config import ServerConfig
from shortlist_serving.supervisor.server import Server
from tests.model_fixtures import save_small_bert, write_csv
from tests.target_fixtures import event_rows, tagged_rows

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
ONLY_PARSED = (
    "shortlist serve",
    "--device cuda",
    "--device webgpu",
    "torchrun",
    "shortlist rollback",
    "shortlist demo",
)
"""They run until stopped, need a GPU or several processes, or have tests of their own."""
OTHER_PROGRAMS = ("pip", "docker", "kubectl", "openssl", "export", "curl")
SENDS_A_TOKEN = re.compile("triton-grpc-protocol-token|Authorization")


def blocks_of(page):
    blocks = re.findall(
        r"^```(sh|python)\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE
    )
    return [(language, block) for language, block in blocks if not SENDS_A_TOKEN.search(block)]


@pytest.fixture(scope="module")
def address(triton_runtime, tree_model):
    with Server(tree_model, ServerConfig("model", port=0)) as server:
        yield server.address


@pytest.fixture(scope="module")
def files(pairs, vectors, image_pairs, tmp_path_factory):
    folder = tmp_path_factory.mktemp("examples")
    for name in ("tickets.csv", "test.csv", "places.csv"):
        write_csv(folder / name, pairs[:120])
    matrix, labels = vectors[0][:300], vectors[1][:300]
    np.save(folder / "vectors.npy", matrix)
    (folder / "labels.txt").write_text("\n".join(labels))
    pd.DataFrame({"vector": list(matrix), "label": labels}).to_parquet(folder / "vectors.parquet")
    for number, (content, label) in enumerate(image_pairs[:48]):
        (folder / "photos" / label).mkdir(parents=True, exist_ok=True)
        (folder / "photos" / label / f"{number}.png").write_bytes(content)
    shutil.copytree(folder / "photos" / "red", folder / "new-photos")
    (folder / "cat.jpg").write_bytes(image_pairs[0][0])
    tagged = tagged_rows(150, 0)
    for name in ("articles.csv", "articles-test.csv"):
        tagged.assign(labels=tagged["labels"].map("|".join)).to_csv(folder / name, index=False)
    skus = {label: f"sku-{at}" for at, label in enumerate(dict.fromkeys(label for _, label in pairs[:140]))}
    for name, rows in (("queries.csv", pairs[:120]), ("new-queries.csv", pairs[120:125])):
        write_csv(folder / name, [(text, skus[label]) for text, label in rows])
    for name in ("clicks.csv", "judgments.csv"):
        write_csv(
            folder / name,
            [(text, skus[label], 2) for text, label in pairs[:120]],
            ("query", "item", "clicks"),
        )
    products = [(sku, label, "shoes", "Makita", 20 + len(label)) for label, sku in list(skus.items())[:6]]
    write_csv(folder / "products.csv", products, ("id", "text", "section", "brand", "price"))
    for seed, name in enumerate(("events.csv", "today.csv")):
        event_rows(60, seed).rename(columns={"day": "time"}).to_csv(folder / name, index=False)
    (folder / "token").write_text("a-secret")
    trustme.CA().cert_pem.write_to_path(folder / "ca.pem")
    save_small_bert(
        folder / "bert", sorted({word for text, _ in pairs[:120] for word in text.lower().split()})
    )
    return folder


@pytest.fixture
def workplace(files, tree_model, vector_model, small_swin, tmp_path, monkeypatch):
    shutil.copytree(files, tmp_path, dirs_exist_ok=True)
    shutil.copytree(tree_model, tmp_path / "model")
    shutil.copytree(vector_model, tmp_path / "vector-model")
    monkeypatch.chdir(tmp_path)
    defaults = "shortlist_trainer.plan"
    monkeypatch.setattr(f"{defaults}.TEXT_ENCODER", "bert")
    monkeypatch.setattr(f"{defaults}.IMAGE_ENCODER", str(small_swin))
    monkeypatch.setattr(f"{defaults}.SMALL_IMAGE_SIZE", 32)
    for module in ("plan", "towers.bags.objectives"):
        monkeypatch.setattr(f"shortlist_trainer.{module}.MIN_STEPS", 10)


def run_line(line, monkeypatch):
    words = shlex.split(line, comments=True)
    if not words or words[0] in OTHER_PROGRAMS:
        return
    if words[0] == "make":
        assert f"\n{words[1]}:" in (ROOT / "Makefile").read_text()
        assert {part for word in words if word.startswith("ONLY=") for part in word[5:].split()} <= set(PARTS)
    elif words[:2] == ["python", "-m"]:
        assert find_spec(words[2])
    elif any(sign in line for sign in ONLY_PARSED):
        name, *arguments = words[words.index("shortlist") + 1 :]
        typer.main.get_command(app).commands[name].make_context(name, arguments)
    else:
        assert words[0] == "shortlist"
        if words[1] == "evaluate" and "vectors.npy" in words:
            words[2] = "vector-model"
        monkeypatch.setattr(
            sys, "argv", words + ["--seconds", "0.05", "--rows", "20"] * (words[1] == "bench")
        )
        with pytest.raises(SystemExit) as stop:
            main()
        assert not stop.value.code, line


@pytest.mark.parametrize("page", [p for p in PAGES if blocks_of(p)], ids=lambda p: p.stem)
def test_the_examples_run(page, workplace, address, vectors, monkeypatch):
    names = {"__name__": "example", "matrix": vectors[0][:300], "labels": vectors[1][:300]}
    for language, block in blocks_of(page):
        block = re.sub(r"[\w.]+:8001", address, block)
        if language == "sh":
            for line in block.replace("\\\n", " ").splitlines():
                run_line(line, monkeypatch)
        else:
            exec(block, names)
