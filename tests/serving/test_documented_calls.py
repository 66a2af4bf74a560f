"""The examples in the docs, run as they are written, against a server with a token."""

import asyncio
import base64
import json
import os
import re
import subprocess
from pathlib import Path

import pytest
from aiohttp.test_utils import TestClient, TestServer

from shortlist_client.codec import read_strings
from shortlist_core.runtime.ranker import Ranker
from tests.triton_fixtures import Command

ROOT = Path(__file__).parents[2]
TEXT = "chest pain"
TOKEN = {"SHORTLIST_TOKEN": "a-secret"}


@pytest.fixture(scope="module")
def server(triton_runtime, tree_model, tmp_path_factory):
    log = tmp_path_factory.mktemp("documented") / "log"
    with Command(tree_model, "--name", "model", "--http-port", "0", log=log, environment=TOKEN) as server:
        yield server


@pytest.fixture(scope="module")
def expected(tree_model):
    return Ranker.load(tree_model, threads=1).rank(TEXT, k=3).labels


def example(page, containing, server):
    blocks = re.findall(r"```\w+\n(.*?)```", (ROOT / "docs" / page).read_text(encoding="utf-8"), re.DOTALL)
    (block,) = [block for block in blocks if containing in block]
    return block.replace("localhost:8001", server.address).replace("http://localhost:8000", server.http_url)


def shell(script, tool, **variables):
    path = os.pathsep.join([str(Path(tool).parent), os.environ["PATH"]])
    environment = os.environ | TOKEN | {"PATH": path, "no_proxy": "127.0.0.1"} | variables
    return subprocess.run(["bash", "-c", script], cwd=ROOT, env=environment, capture_output=True, text=True)


def test_grpcurl(server, expected, find_tool):
    result = shell(example("sdk.md", "grpcurl", server), find_tool("grpcurl"))

    assert result.returncode == 0, result.stderr
    assert read_strings(base64.b64decode(json.loads(result.stdout)["rawOutputContents"][0])) == expected


def test_curl(server, expected, find_tool):
    script, curl = example("sdk.md", "/v2/models/", server), find_tool("curl")

    assert json.loads(shell(script, curl).stdout)["outputs"][0]["data"] == expected
    assert "restricted" in shell(script, curl, SHORTLIST_TOKEN="wrong").stdout
    assert (
        "restricted"
        in shell(script.replace("v2/models/model/infer", "v2/repository/models/model/unload"), curl).stdout
    )


def test_plain_json(server, expected, find_tool):
    result = shell(example("sdk.md", "/v1/models/", server), find_tool("curl"))

    assert json.loads(result.stdout)["labels"] == expected


def test_tritonclient(server, expected, monkeypatch):
    monkeypatch.setenv(*next(iter(TOKEN.items())))
    names = {}

    exec(example("sdk.md", "import tritonclient", server), names)

    assert [label.decode() for label in names["result"].as_numpy("LABELS")[0]] == expected


def test_the_web_handler(server, expected, monkeypatch):
    monkeypatch.setenv(*next(iter(TOKEN.items())))
    names = {"__name__": "example"}
    exec(example("sdk.md", "aiohttp", server), names)

    async def browse():
        async with TestClient(TestServer(names["app"])) as browser:
            good, bad = [await browser.get("/suggest", params={"q": text}) for text in (TEXT, " ")]
            return await good.json(), bad.status, await bad.text()

    answer, status, message = asyncio.run(browse())

    assert (answer["labels"], status, message) == (expected, 400, "the text is blank")
