"""Attributes, retired labels and former names through the real Triton, and what a switch does to ids."""

import asyncio
import json

import pytest

from shortlist_client import AsyncClient, Client
from shortlist_core.errors import InputError
from shortlist_core.format.schema import LABELS
from shortlist_core.runtime.ranker import Ranker
from shortlist_serving.repository.publishing import publish, rollback
from tests.model_fixtures import run_cli
from tests.shop_fixtures import PAGE_OPTIONS
from tests.triton_fixtures import CATALOG_OPTIONS, altered, under_load, wait_until


def test_both_clients_filter_as_ranker_does(serve_too, catalog_models, vectors, assert_same_rankings):
    address, row = serve_too(catalog_models[1], "catalog"), vectors[0][0]
    expected = [Ranker.load(catalog_models[1], threads=1).rank(row, **own) for own in CATALOG_OPTIONS]

    async def together():
        async with AsyncClient(address, "catalog") as client:
            await client.rank(row)
            return await asyncio.gather(*(client.rank(row, **own) for own in CATALOG_OPTIONS))

    assert_same_rankings(asyncio.run(together()), expected)
    with Client(address, "catalog") as client:
        assert_same_rankings([client.rank(row, **own) for own in CATALOG_OPTIONS], expected)
        assert sorted(client.rank(row, allow=["item 1", "item 2", "item 3"]).labels) == ["first", "item 3"]
        with pytest.raises(InputError, match="unknown attribute 'size'; the attributes are 'colour'"):
            client.rank_many([row], where={"size": 3})


def test_both_clients_match_words_and_cut_pages_as_ranker_does(
    serve_too, search_tree_model, assert_same_rankings
):
    address, query = serve_too(search_tree_model, "shop"), "makita dril"
    expected = [Ranker.load(search_tree_model, threads=1).rank(query, **own) for own in PAGE_OPTIONS]

    async def together():
        async with AsyncClient(address, "shop") as client:
            await client.rank(query)
            return await asyncio.gather(*(client.rank(query, **own) for own in PAGE_OPTIONS))

    with Client(address, "shop") as client:
        for served in (asyncio.run(together()), [client.rank(query, **own) for own in PAGE_OPTIONS]):
            assert_same_rankings(served, expected)
            assert [ranking.details for ranking in served] == [ranking.details for ranking in expected]


def test_an_update_comes_and_goes_under_load_and_ids_keep_their_meaning(
    serve_too, shared_repository, catalog_models, vectors, caplog
):
    stale = {"k": 1000, "deny": ["item 2", "item 5"]}
    address = serve_too(catalog_models[0], "living")

    with (
        Client(address, "living") as client,
        under_load(lambda: client.rank(vectors[0][0], **stale), 8) as answers,
    ):
        published = publish(catalog_models[1], shared_repository, "living")
        wait_until(lambda: answers[-1].version == 2)
        undone = rollback(shared_repository, "living")
        wait_until(lambda: answers[-1].version == 1)

    old, new = (
        {pair for r in answers if r.version == own for pair in zip(r.ids, r.labels, strict=True)}
        for own in (1, 2)
    )
    ((renamed, _),) = old - new
    assert (old - new, new - old) == ({(renamed, "item 1")}, {(renamed, "first"), (39, "item 39")})
    assert published.changes == [
        "Adds 1 label(s): 'item 39'",
        "Retires 1 label(s): 'item 2'",
        "Renames 1 label(s): 'item 1' to 'first'",
    ]
    assert undone.changes == [
        "Adds 1 label(s): 'item 2'",
        "Retires 1 label(s): 'item 39'",
        "Renames 1 label(s): 'first' to 'item 1'",
    ]
    assert "moves or reuses" not in caplog.text


def with_labels(model, folder, change):
    labels = change(json.loads((model / LABELS).read_bytes()))
    return altered(model, folder, lambda copy: (copy / LABELS).write_text(json.dumps(labels)))


def test_the_commands_warn_when_ids_move(vector_model, tmp_path):
    publish(vector_model, tmp_path / "repository", "m")
    moved = with_labels(vector_model, tmp_path / "moved", lambda old: [old[1], old[0], *old[2:]])

    for command in (("publish", moved, "repository", "--name", "m"), ("rollback", "repository", "m")):
        result = run_cli(*command, cwd=tmp_path)
        assert result.returncode == 0 and result.stdout.count("\n") == 1
        assert "Moves the ids of 2 label(s)" in result.stderr
        assert "moves or reuses the ids that 2 label(s) had" in result.stderr


def test_reusing_the_id_of_a_label_that_was_rolled_back_warns(catalog_models, tmp_path, caplog):
    for model in catalog_models:
        publish(model, tmp_path, "m")
    rollback(tmp_path, "m")

    publish(
        with_labels(catalog_models[1], tmp_path / "other", lambda old: [*old[:-1], "other"]), tmp_path, "m"
    )

    assert "version 3 moves or reuses the ids that 1 label(s) had in version 2: 'item 39'" in caplog.text
