"""The packed blocks in every form, and the search that uses them against exact scoring."""

import os
import subprocess
import sys
from dataclasses import replace

import llvmlite.binding
import numba
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from llvmlite import ir

from shortlist_core.format.compiled import BLOCK_ROWS, LABEL_BITS, ROUTER_BITS, Blocks
from shortlist_core.request.batch import NO_IDS, Query, query_feeds
from shortlist_core.runtime.compiled import llvm
from shortlist_core.runtime.compiled.blocks import FORMS, as_bytes, block_scorer, form_for
from shortlist_core.runtime.compiled.search import decoder
from shortlist_core.runtime.compiled.selection import padded, ranked_positions
from shortlist_trainer.heads import FlatHead, TreeHead
from shortlist_trainer.heads.sets import SetHead, SetTreeHead
from shortlist_trainer.trees.building import build_tree

CPU = llvmlite.binding.get_host_cpu_features()
LABELS, ROWS, K = 3_000, 60, 5


def with_vpdpbusd_spelled_out(builder, name, result, *operands, call=llvm.call):
    """For a CPU without the instruction: each lane adds four products of an unsigned and a signed byte."""
    if "vpdpbusd" not in name:
        return call(builder, name, result, *operands)
    total, unsigned, signed = operands
    for byte in range(4):
        left, right = (ir.Constant(result, [bits] * result.count) for bits in (24 - 8 * byte, 24))
        factors = (
            builder.lshr(builder.shl(unsigned, left), right),
            builder.ashr(builder.shl(signed, left), right),
        )
        total = builder.add(total, builder.mul(*factors))
    return total


def scorer(bits, form):
    score = block_scorer(bits, form)

    @numba.njit
    def outputs(codes, operand):
        out = np.empty(len(codes) * BLOCK_ROWS, np.float32)
        for block in range(len(codes)):
            score(codes, block, block, operand, np.float32(0), out, block * BLOCK_ROWS)
        return out

    return outputs


def unpacked(blocks, bits):
    """Codes [slots, inputs], scales and biases, by the layout that `Blocks` describes."""
    lines = blocks.codes.reshape(len(blocks.codes), -1, BLOCK_ROWS, 4)
    header = lines[:, 0].copy().view("<u4").ravel()
    fields = np.stack([lines[:, 1:] >> start & 2**bits - 1 for start in range(0, 8, bits)], 2)
    codes = fields.transpose(0, 3, 1, 2, 4).reshape(len(header), -1)
    return codes, (header << 16).view(np.float32), (header >> 16 << 16).view(np.float32)


@pytest.mark.parametrize("bits", [ROUTER_BITS, LABEL_BITS])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_outputs(form, bits, monkeypatch):
    if "vnni" in form and not CPU.get(form):
        monkeypatch.setattr(llvm, "call", with_vpdpbusd_spelled_out)
    if form == "avx2" and not CPU.get(form):
        pytest.skip("this CPU has no AVX2")
    ours, portable, generator = scorer(bits, form), scorer(bits, "portable"), np.random.default_rng(0)
    for width in (1, 31, 128, 1_000):
        weights, values = (generator.normal(size=shape).astype(np.float32) for shape in ((40, width), width))
        weights[0], weights[1] = 3, -3
        blocks = Blocks.pack(weights, generator.normal(size=40), np.array([17, 23]), bits)
        codes, scales, biases = unpacked(blocks, bits)
        for inputs in (values, 1 / blocks.spreads[:width], -1 / blocks.spreads[:width], 0 * values):
            integers, middle, step = as_bytes(inputs, blocks.spreads, bits)
            operand = integers, np.float32(middle), np.float32(step)
            expected = (codes.astype(int) @ integers - middle) * scales * step + biases
            np.testing.assert_allclose(ours(blocks.codes, operand), expected, rtol=1e-5, atol=1e-4)
            assert np.array_equal(ours(blocks.codes, operand), portable(blocks.codes, operand))


@pytest.mark.skipif("avx2" not in CPU, reason="only an x86 build of LLVM is sure to know these CPUs")
@pytest.mark.parametrize(("cpu", "feature"), [("icelake-server", "avx512vnni"), ("alderlake", "avxvnni")])
def test_a_cpu_with_vnni_gets_its_instruction(cpu, feature):
    program = """
import numba
from numba import float32, int8, types, uint8
from shortlist_core.runtime.compiled.blocks import score_labels
operand = types.Tuple((int8[::1], float32, float32))
signature = uint8[:, ::1], operand, float32[::1]
run = numba.njit(signature)(lambda c, o, out: score_labels(c, 0, 0, o, o[1], out, 0))
print(run.inspect_asm(run.signatures[0]))
"""
    target = {"NUMBA_CPU_NAME": cpu, "NUMBA_CPU_FEATURES": f"+avx2,+{feature}"}
    assert "vpdpbusd" in subprocess.check_output(
        [sys.executable, "-c", program], env=os.environ | target, text=True
    )
    assert (form_for(f"+avx2,+{feature}"), form_for(f"+neon,-{feature}")) == (feature, "portable")


@settings(max_examples=150)
@given(
    size=st.integers(0, 700),
    count=st.integers(1, 150),
    spread=st.sampled_from([1, 3, 10**6]),
    seed=st.integers(0, 99),
)
def test_selection_equals_a_stable_sort(size, count, spread, seed):
    generator, values = np.random.default_rng(seed), padded(size)
    values[:size] = generator.integers(-spread, spread, size) * generator.choice([1e-30, 1, 1e30])
    values[:size][generator.random(size) < 0.1] = -np.inf
    expected = np.argsort(-values, kind="stable")[: min(count, np.isfinite(values).sum())]
    assert ranked_positions(values, count).tolist() == expected.tolist()


def clustered_tree(width, arity, link):
    """Rescoring over labels that lie in clusters, and rows that each lie near one label."""
    torch.manual_seed(0)
    weights = torch.randn(60, width)[torch.randint(60, (LABELS,))] + 0.7 * torch.randn(LABELS, width)
    tree, flat = (SetTreeHead, SetHead) if link == "sigmoid" else (TreeHead, FlatHead)
    flat = flat(width, LABELS, hidden=0)
    flat.output.weight.data, flat.renormalizes = (
        torch.nn.functional.normalize(weights),
        link == "renormalized",
    )
    flat.output.bias.data = 0.2 * torch.randn(LABELS) - 8
    head = tree.over(flat, *build_tree(flat.output.weight, arity=arity), routing_width=0)
    head.rescore, head.oversampling = True, 4
    values = 9 * head.output.weight[torch.randint(LABELS, (ROWS,))] + 0.3 * torch.randn(ROWS, width)
    return head, values.detach().numpy()


@pytest.mark.parametrize(
    ("width", "arity", "link"), [(128, None, "softmax"), (77, 20, "sigmoid"), (200, 20, "renormalized")]
)
def test_the_coarse_pass_finds_what_exact_scoring_finds(width, arity, link):
    head, values = clustered_tree(width, arity, link)
    tree, form = head.search_tree(int8=True), head.settings()
    assert len(tree.coarse_labels.codes)
    coarse, whole = decoder(tree, form), decoder(tree, replace(form, oversampling=LABELS))
    passing = np.arange(LABELS) % 3 == 0
    best = whole(values, query_feeds([Query(2, 1e-3)] * ROWS)).ids
    for denies, before in ((False, NO_IDS), (True, NO_IDS), (True, np.append(0, passing.cumsum()))):
        queries = [Query(K, 1e-3, NO_IDS, np.sort(ids) if denies else NO_IDS) for ids in best]
        found, expected = (search(values, query_feeds(queries), before) for search in (coarse, whole))
        assert not found.exact.any() and (found.ids >= 0).all()
        assert (found.ids == expected.ids).mean() > 0.98
        np.testing.assert_allclose(found.scores[:, 0], expected.scores[:, 0], atol=0.03)
        assert not (denies and (found.ids[:, :, None] == best[:, None]).any())
        assert not len(before) or passing[found.ids].all()
        alone = [coarse(values[row : row + 1], query_feeds([queries[row]]), before) for row in range(ROWS)]
        assert np.array_equal(np.concatenate([answer.scores for answer in alone]), found.scores)


def test_epsilon_0_and_allowed_labels_stay_exact():
    head, values = clustered_tree(64, None, "softmax")
    coarse = decoder(head.search_tree(int8=True), head.settings())
    head.oversampling = 0
    plain = decoder(head.search_tree(int8=True), head.settings())
    for query in (Query(K, 0.0), Query(K, 0.01, np.arange(0, LABELS, 7))):
        found, expected = (search(values, query_feeds([query] * ROWS)) for search in (coarse, plain))
        assert found.exact.all() and np.array_equal(found.scores, expected.scores)
