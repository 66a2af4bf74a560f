"""A small shop: its catalog and clicks, and a search model of each head."""

from itertools import product

import numpy as np
import pandas as pd
import pytest

from tests.target_fixtures import shared

BRANDS = ("Makita", "DeWalt", "Bosch", "Ryobi", "Hilti")
TOOLS = ("drill", "sander", "grinder", "jigsaw", "router", "planer", "wrench", "stapler", "blower", "chisel")
KINDS = ("cordless", "compact", "electric", "pneumatic")
PAGE_OPTIONS = [
    {"k": 4, "include": ["text", "brand", "price", "since"]},
    {"boost": [{"where": {"brand": "hilti"}, "by": 50}, {"labels": ["sku-3"], "by": 0.5}]},
    {"k": 8, "max_per": {"brand": 1}, "where": {"price": {"max": 150}}},
    {"k": 7, "offset": 7, "deny": ["sku-1"]},
    {"offset": 900, "include": ["text"]},
    {},
]


def products():
    rows = [
        (f"sku-{at}", f"{kind} {tool} XR-{7001 + 13 * at}B", brand, 10 + at, "2025-03-01")
        for at, (brand, tool, kind) in enumerate(product(BRANDS, TOOLS, KINDS))
    ]
    return pd.DataFrame(rows, columns=["id", "text", "brand", "price", "since"])


def clicks():
    """Every fourth product has none. The query "hole maker" shares no word with its product."""
    generator, rows = np.random.default_rng(0), [("hole maker", "sku-1")] * 30
    for at, (brand, tool, kind) in enumerate(product(BRANDS, TOOLS, KINDS)):
        for _ in range(4 if at % 4 else 0):
            words = [brand, tool, kind, generator.choice(["new", "best", "cheap", "tool"])]
            rows.append((" ".join(generator.permutation(words)), f"sku-{at}"))
    return pd.DataFrame(rows, columns=["text", "label"])


@pytest.fixture(scope="session")
def search_model(tmp_path_factory):
    return shared(tmp_path_factory, "search", clicks(), catalog=products(), encoder="ngram", epochs=8)


@pytest.fixture(scope="session")
def search_tree_model(tmp_path_factory):
    settings = {"encoder": "ngram", "epochs": 8, "head": "tree", "rescore": True, "precision": "int8"}
    return shared(tmp_path_factory, "search_tree", clicks(), catalog=products(), **settings)
