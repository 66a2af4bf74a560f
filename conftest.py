import gc
import os

import pytest

# Two workers share the cores, so torch's idle threads must not spin.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
os.environ["SHORTLIST_EMBEDDING_CACHE_MB"] = "0"  # no test may depend on an earlier run
os.environ.setdefault("NUMBA_BOUNDSCHECK", "1")  # or a stray write would crash some later test
gc.set_threshold(100_000)  # the default spends a tenth of imports and compiling on collections

pytest_plugins = [
    "tests.model_fixtures",
    "tests.image_fixtures",
    "tests.triton_fixtures",
    "tests.plain_triton",
    "tests.target_fixtures",
    "tests.device_fixtures",
    "tests.shop_fixtures",
]


def pytest_addoption(parser):
    parser.addoption(
        "--require-gpu", action="store_true", help="Fail the GPU tests without a GPU, not skip them."
    )


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A file's tests share fixtures. All that start Triton share servers."""
    # One worker builds the releases while the other trains the shared models, so neither waits for a lock.
    items.sort(key=lambda item: not item.path.match("compat/test_*servers.py"))
    for item in items:
        area = item.path.relative_to(item.config.rootpath).parts[1]
        uses_triton = area in ("serving", "client", "shortlist") or item.path.match("compat/test_*servers.py")
        group = "gpu" if item.path.match("export/test_gpu_*") else item.path.stem
        item.add_marker(pytest.mark.xdist_group("triton" if uses_triton else group))


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            (pytest.fail if item.config.getoption("--require-gpu") else pytest.skip)("there is no GPU")
