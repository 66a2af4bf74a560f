"""Every kind of stored thing that a release writes for the tests."""

from typing import Any, NamedTuple

GRAPH, COMPILED, TREE = ("graph",), ("compiled", "graph"), ("compiled", "graph", "flat")


class Kind(NamedTuple):
    input: str
    encoder: str
    precision: str
    engines: tuple[str, ...]
    """A server uses the first."""
    rescore: bool | None = None
    """None for a flat head."""
    rows: int = 360
    """Of 24 labels. With up to ten a label, the head is solved for."""
    label_sets: bool = False
    catalog: bool = False
    """With texts, attributes and a label that has no example."""
    updated: bool = False
    """The release then added, renamed, merged and retired labels."""
    settings: dict[str, Any] | None = None


MODELS = {
    1: {
        "transformer": Kind("text", "bert", "int8", GRAPH),
        "ngram": Kind("text", "ngram", "fp32", COMPILED),
        "rescoring_tree": Kind("text", "ngram", "int8", TREE, rescore=True),
        "plain_tree": Kind("vector", "none", "fp32", TREE, rescore=False),
        "vectors": Kind("vector", "none", "fp32", GRAPH),
        "timm": Kind("image", "timm", "int8", GRAPH),
        "vision": Kind("image", "vit", "fp32", GRAPH),
    },
    2: {
        "fp16": Kind("text", "bert", "fp16", GRAPH),
        "ngram": Kind("text", "ngram", "fp32", COMPILED, catalog=True),
        "rescoring_tree": Kind("text", "ngram", "int8", TREE, rescore=True),
        "plain_tree": Kind("vector", "none", "fp32", TREE, rescore=False),
        "vectors": Kind("vector", "none", "fp32", GRAPH),
        "images": Kind("image", "vit", "fp32", GRAPH),
        "joined": Kind("text", "ngram+bert", "int8", GRAPH),
        "cascade": Kind("text", "ngram+bert", "fp32", COMPILED, settings={"cascade": True}),
        "few_examples": Kind("text", "bert", "fp32", GRAPH, rows=96),
        "catalog_only": Kind("text", "bert", "fp32", GRAPH, rows=0, catalog=True),
        "label_sets": Kind("text", "ngram", "fp32", COMPILED, label_sets=True),
        "label_set_tree": Kind("text", "ngram", "fp32", TREE, rescore=False, label_sets=True),
        "records": Kind("record", "ngram", "fp32", COMPILED),
        "histories": Kind("history", "history", "fp32", COMPILED, catalog=True),
        "updated": Kind("text", "ngram", "fp32", TREE, rescore=True, catalog=True, updated=True),
    },
}
"""By the format that the release writes."""
BACKENDS = ("python", "onnxruntime")
PUBLISHED = {
    1: dict.fromkeys(BACKENDS, tuple(MODELS[1])),
    2: {"python": ("records", "histories", "updated"), "onnxruntime": ("vectors",)},
}
"""The models in the release's repository for each backend."""
