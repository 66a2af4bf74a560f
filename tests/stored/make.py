"""Writes the archive of the current model format: python -m tests.stored.make."""

import json
import tarfile
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import shortlist
from shortlist_core.manifest import FORMAT_VERSION, Manifest
from shortlist_serving.publishing import publish
from tests.image_fixtures import encoded, noise, save_timm_model
from tests.model_fixtures import save_small_bert

HERE = Path(__file__).parent.absolute()
WORDS = ["ab", "ba", "abc", "cab", "bc", "ca"]


def inputs_for(kind):
    """Formulas, which no library's random numbers can change."""
    if kind == "text":
        return ["ab ab", "Cáb", "bc ca ba"]
    if kind == "vector":
        return [np.cos(np.arange(4.0) * step) for step in (1, 2, 3)]
    return [(np.arange(32 * 32 * 3).reshape(32, 32, 3) * step % 256).astype(np.uint8) for step in (1, 7, 50)]


def train_all(folder, scratch):
    generator, rows = np.random.default_rng(0), range(240)
    labels = [f"label {row % 6}" for row in rows]
    phrases = [" ".join([WORDS[row % 6]] * 2 + [generator.choice(WORDS)]) for row in rows]
    names = [WORDS[row % 6] + "".join(generator.choice(list("ab"), 9)) for row in rows]
    vectors = np.cos(np.outer(np.arange(240) % 6, np.arange(4))) + generator.normal(0, 0.3, (240, 4))
    vit = {"img_size": 32, "patch_size": 16, "embed_dim": 8, "depth": 1, "num_heads": 1, "num_classes": 0}
    runs = {
        "wording-flat": (phrases, {"encoder": "ngram", "precision": "int8"}),
        "spelling-tree": (names, {"encoder": "ngram", "head": "tree", "rescore": True, "precision": "int8"}),
        "transformer": (phrases, {"encoder": save_small_bert(scratch / "bert", WORDS), "precision": "int8"}),
        "vector-tree": (vectors, {"head": "tree", "rescore": False, "precision": "fp32"}),
        "image": (
            [encoded(noise(4, 4, row % 6)) for row in rows],
            {
                "encoder": str(save_timm_model(scratch / "vit", "vit_tiny_patch16_224", **vit)),
                "precision": "fp32",
            },
        ),
    }
    for name, (inputs, settings) in runs.items():
        shortlist.train(inputs, labels, out=folder / name, loss="ce", epochs=8, quiet=True, **settings)
    return list(runs)


def main():
    with TemporaryDirectory() as temporary, chdir(temporary):  # so that no path of this machine is stored
        folder, answers = Path("stored"), {}
        for name in train_all(folder, Path()):
            manifest = Manifest.read(folder / name)
            for engine in manifest.engines:
                rankings = shortlist.Ranker.load(folder / name, engine=engine).rank_many(
                    inputs_for(manifest.input), 6
                )
                answers[f"{name}/{engine}"] = [dict(zip(r.labels, r.scores, strict=True)) for r in rankings]
        publish(folder / "spelling-tree", folder / "repository")
        (folder / "answers.json").write_text(json.dumps(answers))
        with tarfile.open(HERE / f"format-{FORMAT_VERSION}.tar.xz", "x:xz") as archive:
            archive.add(
                folder, ".", filter=lambda member: member.replace(uname="", gname="", mtime=0, deep=False)
            )


if __name__ == "__main__":
    main()
