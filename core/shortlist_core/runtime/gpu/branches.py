"""Takes the `If` nodes out of a graph, for a device.

Each would make the host wait for the device, and on WebGPU one returns wrong ids without an error.
"""

from collections.abc import Iterator
from typing import Any

from shortlist_core.system.extras import needs_extra


def without_branches(content: bytes, extra: str) -> bytes:
    """The exporter's first branch suits all rows, but for the one that scatters flat scores over a search.

    That one is left out, so a tree's graph then only searches.
    """
    with needs_extra(extra, "ranking on a GPU"):
        import onnx

    def inlined(graph: Any) -> Iterator[Any]:
        for node in graph.node:
            if node.op_type != "If":
                yield node
                continue
            branches = {attribute.name: attribute.g for attribute in node.attribute}
            scatters = any(inner.op_type == "ScatterND" for inner in branches["then_branch"].node)
            branch = branches["else_branch" if scatters else "then_branch"]
            model.graph.initializer.extend(branch.initializer)
            yield from inlined(branch)
            for result, name in zip(branch.output, node.output, strict=True):
                yield onnx.helper.make_node("Identity", [result.name], [name])

    model = onnx.load_model_from_string(content)
    nodes = onnx.GraphProto(node=list(inlined(model.graph))).node
    del model.graph.node[:]
    model.graph.node.extend(nodes)
    return model.SerializeToString()
