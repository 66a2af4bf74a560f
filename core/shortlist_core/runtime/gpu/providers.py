"""The execution providers that reach a GPU. All that differs between them stands in `PROVIDERS`."""

import os
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import onnxruntime
from onnxruntime import InferenceSession, SessionOptions

from shortlist_core.errors import SetupError
from shortlist_core.system.extras import needs_extra

OLDEST_RUNTIME = (1, 31, 1)
"""Earlier ones free a buffer that their captured graphs still read."""
CUDA_SETTINGS = {"cudnn_conv_algo_search": "HEURISTIC", "use_tf32": "0"}
"""The exhaustive default benchmarks convolutions again at each new batch size. TF32 is not fp32."""
SOFTWARE_ADAPTER = "ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER"
_DISABLED_DRIVERS = "VK_LOADER_DRIVERS_DISABLE"


class Provider(NamedTuple):
    name: str
    extra: str
    cure: str
    is_there: Callable[[], object]
    start: Callable[[Callable[..., InferenceSession], SessionOptions, int, bool], InferenceSession]
    """From a function of the list of providers, the session's options, the device's index, and `captures`."""
    captures: bool
    """Whether it records a shape's kernels as a graph, to replay them."""
    max_tensor_bytes: int
    warm_up_batches: tuple[int, ...]


def _start_cuda(session: Any, options: SessionOptions, index: int, captures: bool) -> InferenceSession:
    onnxruntime.preload_dlls()  # CUDA's libraries may have come from pip
    settings = CUDA_SETTINGS | {"device_id": str(index), "enable_cuda_graph": f"{captures:d}"}
    return session([(PROVIDERS["cuda"].name, settings), "CPUExecutionProvider"])


@cache
def _webgpu_devices() -> list[Any]:
    with needs_extra("webgpu", "the device webgpu"):
        import onnxruntime_ep_webgpu as plugin
    onnxruntime.register_execution_provider_library("shortlist-webgpu", plugin.get_library_path())
    return [device for device in onnxruntime.get_ep_devices() if device.ep_name == plugin.get_ep_name()]


def _start_webgpu(session: Any, options: SessionOptions, index: int, captures: bool) -> InferenceSession:
    options.add_provider_for_devices(_webgpu_devices()[:1], {"enableInt64": "1"})
    before = os.environ.get(_DISABLED_DRIVERS, "")
    if os.environ.get(SOFTWARE_ADAPTER) != "1":  # or a card without its driver would leave the work to these
        os.environ[_DISABLED_DRIVERS] = ",".join(filter(None, [before, "*lvp*", "*swiftshader*"]))
    try:
        return session(None)
    finally:
        os.environ.update({_DISABLED_DRIVERS: before}) if before else os.environ.pop(_DISABLED_DRIVERS, None)


PROVIDERS: dict[str, Provider] = {
    "cuda": Provider(
        "CUDAExecutionProvider",
        "gpu",
        "It needs an NVIDIA GPU with driver 580 or later, cuDNN and onnxruntime-gpu. In your clone of "
        'Shortlist, run: pip uninstall onnxruntime && pip install ".[gpu]"',
        lambda: PROVIDERS["cuda"].name in onnxruntime.get_available_providers(),
        _start_cuda,
        captures=True,
        max_tensor_bytes=512 << 20,
        warm_up_batches=(1, 2, 4, 8, 16, 32, 64),
    ),
    "webgpu": Provider(
        "WebGpuExecutionProvider",
        "webgpu",
        "It needs a GPU with its driver, and on Linux the Vulkan loader (libvulkan.so.1). "
        f"To run on a software adapter such as lavapipe, set {SOFTWARE_ADAPTER}=1",
        _webgpu_devices,
        _start_webgpu,
        captures=False,
        max_tensor_bytes=128 << 20,  # the largest buffer that every adapter can bind
        warm_up_batches=(1,),
    ),
}


def check_provider(device: str, provider: Provider) -> None:
    """Raise `SetupError` if this process cannot have the device. Only a session shows that it works."""
    if tuple(map(int, onnxruntime.__version__.split(".")[:3])) < OLDEST_RUNTIME:
        raise SetupError(
            f"the device {device} needs ONNX Runtime {'.'.join(map(str, OLDEST_RUNTIME))} or later, "
            f"and this is {onnxruntime.__version__}; upgrade it with pip. {provider.cure}"
        )
    if not provider.is_there():
        raise SetupError(f"ONNX Runtime does not find the device {device}. {provider.cure}")
