"""A graph on a device, for callers on any thread."""

import weakref
from collections.abc import Callable
from functools import partial
from itertools import chain
from typing import Any, TypeVar

import numpy as np
from onnxruntime import InferenceSession, OrtValue, RunOptions, SessionOptions

from shortlist_core.errors import SetupError
from shortlist_core.inputs.base import Feeds
from shortlist_core.runtime.gpu.providers import PROVIDERS
from shortlist_core.runtime.gpu.thread import later, on_device_thread

MAX_BINDINGS = 256
MAX_BOUND_BYTES = 128 << 20
"""The limit on all the buffers that a session keeps. Further shapes run without their own."""
NO_CAPTURE = -1

Result = TypeVar("Result")


class DeviceSession:
    """Only the device's thread ever holds one of ONNX Runtime's objects, so that it also frees them."""

    def __init__(
        self, create: Callable[..., InferenceSession], options: SessionOptions, device: str, captures: bool
    ) -> None:
        """`create` makes the session from a list of providers. `captures`: the graph suits `replay`."""
        kind, _, index = device.partition(":")
        self._device, self._provider, self._place = device, PROVIDERS[kind], (kind, int(index or 0))
        self._held: dict[Any, Any] = {}  # the session under None, and a binding for each set of shapes
        self.bound_bytes = 0
        weakref.finalize(self, later, self._held.clear).atexit = False
        options.enable_mem_pattern = False  # it would reserve a block for every new shape
        try:
            self._call(self._open, create, options, captures and self._provider.captures)
        except SetupError:
            if not (captures and self._provider.captures):
                raise
            self._call(self._open, create, options, False)  # a traced encoder may copy to the host

    def run(self, feeds: Feeds) -> list[np.ndarray]:
        return self._call(lambda: self._held[None].run(None, feeds, _run_options(NO_CAPTURE)))

    def replay(self, feeds: Feeds) -> list[np.ndarray]:
        """`run`, for shapes that will come again. They get buffers of their own, while there is room."""
        return self._call(self._replay, feeds)

    def _open(self, create: Callable[..., InferenceSession], options: SessionOptions, captures: bool) -> None:
        session = self._provider.start(create, options, self._place[1], captures)
        if self._provider.name not in session.get_providers():
            raise RuntimeError("its provider did not start")
        self.inputs = [feed.name for feed in session.get_inputs()]
        self.outputs = [output.name for output in session.get_outputs()]
        places = zip(self.inputs, session.get_input_memory_infos(), strict=True)
        self._on_host = {name for name, memory in places if memory.name == "Cpu" or "Pinned" in memory.name}
        self._captures = captures and not self._on_host  # a replay would not read those again
        self._held[None] = session

    def _replay(self, feeds: Feeds) -> list[np.ndarray]:
        session, shapes = self._held[None], tuple(feed.shape for feed in feeds.values())
        if shapes not in self._held:
            outputs = session.run(None, feeds, _run_options(NO_CAPTURE))
            size = sum(array.nbytes for array in chain(feeds.values(), outputs))
            if len(self._held) > MAX_BINDINGS or self.bound_bytes + size > MAX_BOUND_BYTES:
                return outputs
            self._held[shapes] = self._bind(feeds, outputs)
            self.bound_bytes += size
        binding, buffers, options = self._held[shapes]
        for name, feed in feeds.items():
            if name in buffers:
                buffers[name].update_inplace(feed)
            else:
                binding.bind_cpu_input(name, feed)
        session.run_with_iobinding(binding, options)
        return binding.copy_outputs_to_cpu()

    def _bind(self, feeds: Feeds, outputs: list[np.ndarray]) -> tuple[Any, dict[str, OrtValue], RunOptions]:
        """An input that the provider reads on the host gets no buffer: that would be copied just once."""
        session = self._held[None]

        def buffer(like: np.ndarray) -> OrtValue:
            return session.create_ortvalue_from_shape_and_type(like.shape, like.dtype.type, *self._place)

        binding = session.io_binding()
        buffers = {name: buffer(feed) for name, feed in feeds.items() if name not in self._on_host}
        for name, value in buffers.items():
            binding.bind_ortvalue_input(name, value)
        for name, output in zip(self.outputs, outputs, strict=True):
            binding.bind_ortvalue_output(name, buffer(output))
        return binding, buffers, _run_options(len(self._held) if self._captures else NO_CAPTURE)

    def _call(self, function: Callable[..., Result], *arguments: Any) -> Result:
        result, failure = on_device_thread(partial(_attempt, function, *arguments))
        if failure is not None:
            raise SetupError(
                f"ONNX Runtime failed on the device {self._device}: {failure}. {self._provider.cure}"
            )
        return result


def _attempt(function: Callable[..., Any], *arguments: Any) -> tuple[Any, str | None]:
    """The result, or the error as text: its traceback would carry a session to another thread."""
    try:
        return function(*arguments), None
    except Exception as error:  # ONNX Runtime's errors share no base class
        return None, " ".join(str(error).split()).rstrip(".")


def _run_options(captured_graph: int) -> RunOptions:
    options = RunOptions()
    options.add_run_config_entry("gpu_graph_id", str(captured_graph))
    return options
