"""The devices that the same tests run on: WebGPU, over lavapipe where that is installed, and CUDA."""

import ctypes
import os
import sys
from pathlib import Path

import pytest

from shortlist_core.errors import SetupError
from shortlist_core.runtime.gpu.providers import SOFTWARE_ADAPTER
from shortlist_core.runtime.onnx import Hardware

VULKAN = Path(sys.prefix, "vulkan")
"""Where .ci/install-tools puts lavapipe."""


@pytest.fixture(scope="session")
def webgpu():
    """For this process and those that it starts."""
    with pytest.MonkeyPatch.context() as patch:
        if (loader := VULKAN / "loader/libvulkan.so.1").exists():
            ctypes.CDLL(str(loader))  # this process has read its search path already
            patch.setenv("LD_LIBRARY_PATH", str(loader.parent), prepend=os.pathsep)
            patch.setenv("VK_DRIVER_FILES", str(next(VULKAN.glob("share/vulkan/icd.d/lvp*.json"))))
            patch.setenv(SOFTWARE_ADAPTER, "1")
        else:
            try:
                Hardware(1, "webgpu")
            except SetupError as error:
                pytest.skip(f"lavapipe is not installed (see .ci/install-tools), and {error}")
        yield "webgpu"


@pytest.fixture(scope="session", params=["webgpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.getfixturevalue("webgpu") if request.param == "webgpu" else request.param
