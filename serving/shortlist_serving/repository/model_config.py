"""A model's config.pbtxt: from the template when it is published, and made safe when it is served."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from google.protobuf import text_format
from tritonclient.grpc.model_config_pb2 import TYPE_FP32, TYPE_STRING, ModelConfig, ModelInstanceGroup

from shortlist_core import wire
from shortlist_core.errors import InputError, ModelError
from shortlist_core.format.atomic import staged
from shortlist_core.format.manifest import Manifest, checked_engine
from shortlist_core.inputs import input_kind
from shortlist_core.request.checks import whole_number
from shortlist_core.request.options import DEVICES
from shortlist_core.runtime.gpu.providers import CUDA_SETTINGS
from shortlist_core.system.cpus import usable_cpus
from shortlist_serving.backend.settings import QUEUE_PARAMETERS
from shortlist_serving.bridge import LIBRARY
from shortlist_serving.repository.interface import add_tensors
from shortlist_serving.repository.sizing import instances_for

CONFIG = "config.pbtxt"
BACKENDS = ("python", wire.NATIVE_BACKEND)
MAX_QUEUE_SIZE = 100_000
ENGINE, DEVICE = "engine", "device"

_THREADS = {"python": "threads", wire.NATIVE_BACKEND: "intra_op_thread_count"}
_CONVOLUTIONS = "cudnn_conv_algo_search"
_SEARCHES = ("EXHAUSTIVE", "HEURISTIC", "DEFAULT")
_ACCELERATOR_SETTINGS = {
    *CUDA_SETTINGS,
    "cudnn_conv_use_max_workspace",
    "use_ep_level_unified_stream",
    "precision_mode",
    "max_workspace_size_bytes",
}
"""Those that are served. Among the others are paths to libraries, and addresses of functions."""


@dataclass(frozen=True)
class Tuning:
    """Settings that override every model's config.pbtxt. None leaves one as it is there."""

    device: str | None = None
    instances: int | None = None
    threads: int | None = None
    max_batch_size: int | None = None
    queue_delay_ms: float | None = None
    max_queue_size: int | None = None
    engine: str | None = None

    def __post_init__(self) -> None:
        if self.device not in (None, *DEVICES):
            raise InputError(f"unknown device {self.device!r}; choose from {', '.join(DEVICES)}")
        checked_engine(self.engine or "auto")
        highest = {
            "instances": 256,
            "threads": 1024,
            "max_batch_size": wire.MAX_BATCH_ROWS,
            "max_queue_size": MAX_QUEUE_SIZE,
        }
        for name, limit in highest.items():
            if (value := getattr(self, name)) is not None:
                whole_number(f"--{name.replace('_', '-')}", value, 1, limit)
        if self.queue_delay_ms is not None and not 0 <= self.queue_delay_ms <= 10_000:
            raise InputError(f"--queue-delay-ms must be from 0 to 10,000, not {self.queue_delay_ms}")

    def apply(self, config: ModelConfig) -> None:
        if self.instances:
            del config.instance_group[1:]
            config.instance_group[0].count = self.instances
        if self.device:
            _place(config, self.device)
        if self.threads:
            config.parameters[_THREADS[config.backend]].string_value = str(self.threads)
        if self.engine:
            config.parameters[ENGINE].string_value = self.engine
        if self.max_batch_size:
            config.max_batch_size = self.max_batch_size
            del config.dynamic_batching.preferred_batch_size[:]
        if self.queue_delay_ms is not None:
            config.dynamic_batching.max_queue_delay_microseconds = round(1000 * self.queue_delay_ms)
        if self.max_queue_size:
            config.dynamic_batching.default_queue_policy.max_queue_size = self.max_queue_size
        if config.backend == wire.NATIVE_BACKEND and uses_cuda(config):
            _add_cuda_settings(config)


def _place(config: ModelConfig, device: str) -> None:
    """Triton knows only CUDA's devices. To it, an instance on another is one on the CPU."""
    for group in config.instance_group:
        group.kind = ModelInstanceGroup.KIND_GPU if device == "cuda" else ModelInstanceGroup.KIND_CPU
        if device != "cuda":
            del group.gpus[:]
    if device in ("cpu", "cuda"):
        config.parameters.pop(DEVICE, None)
    elif config.backend == wire.NATIVE_BACKEND:
        raise InputError(f"Triton's {config.backend} backend has no {device} provider; use --backend python")
    else:
        config.parameters[DEVICE].string_value = device


def _add_cuda_settings(config: ModelConfig) -> None:
    """`Ranker`'s, where the configuration has none of its own."""
    accelerators = config.optimization.execution_accelerators.gpu_execution_accelerator
    settings = (
        next((entry for entry in accelerators if entry.name == "cuda"), None) or accelerators.add(name="cuda")
    ).parameters
    for key, value in CUDA_SETTINGS.items():
        settings.setdefault(key, value)
    if settings[_CONVOLUTIONS] in _SEARCHES:  # the backend lets this parameter, or its absence, override that
        config.parameters[_CONVOLUTIONS].string_value = str(_SEARCHES.index(settings[_CONVOLUTIONS]))


def template_folder() -> Path:
    """Inside this package in a wheel, and beside it in a source tree."""
    package = Path(__file__).resolve().parents[1]
    parent = package if (package / "model_repository").is_dir() else package.parent
    return parent / "model_repository" / "ranker"


def config_for(manifest: Manifest, name: str) -> ModelConfig:
    is_bytes = input_kind(manifest.input).datatype == "BYTES"
    config = read_config(template_folder() / CONFIG)
    config.name = name
    config.input[0].data_type = TYPE_STRING if is_bytes else TYPE_FP32
    config.input[0].dims[:] = [1 if is_bytes else manifest.preprocessing.dimension]
    config.parameters[wire.INPUT_KIND].string_value = manifest.input
    return config


def served_config(
    published: ModelConfig, name: str, versions: Iterable[int], tuning: Tuning, model_bytes: int = 0
) -> ModelConfig:
    """What Triton gets: the published interface and tuning alone, as other settings can make it load code."""
    if published.backend not in BACKENDS:
        raise ModelError(f"its backend is {published.backend!r:.40}, not {' or '.join(BACKENDS)}")
    template = read_config(template_folder() / CONFIG)
    config = ModelConfig(
        name=name,
        backend=published.backend,
        max_batch_size=published.max_batch_size,
        input=published.input,
        output=published.output,
        dynamic_batching={},
        instance_group=published.instance_group or template.instance_group,
        version_policy={"specific": {"versions": sorted(versions)}},
    )
    for output in config.output:
        output.ClearField("label_filename")  # Triton would read any file that it names
    if config.backend == template.backend:
        add_tensors(config, template)  # every version runs the installed code, however old its repository
        config.dynamic_batching.CopyFrom(template.dynamic_batching)
    elif published.HasField("optimization"):
        config.optimization.CopyFrom(published.optimization)
        accelerators = config.optimization.execution_accelerators
        for accelerator in (*accelerators.gpu_execution_accelerator, *accelerators.cpu_execution_accelerator):
            for key in set(accelerator.parameters) - _ACCELERATOR_SETTINGS:
                del accelerator.parameters[key]
    config.dynamic_batching.MergeFrom(published.dynamic_batching)  # what it leaves out stays bounded
    for key in (wire.INPUT_KIND, ENGINE, DEVICE, _THREADS[config.backend], *version_parameters(versions)):
        if key in published.parameters:
            config.parameters[key].CopyFrom(published.parameters[key])
    tuning.apply(config)
    if config.backend == template.backend:
        _for_the_bridge(config)
    threads = config.parameters[_THREADS[config.backend]]
    is_tuned = threads.string_value not in ("", "0") or [group.count for group in config.instance_group] != [
        0
    ]
    if not is_tuned and not uses_cuda(config):
        config.instance_group[0].count = 1 if uses_gpu(config) else instances_for(model_bytes)
    if not threads.string_value:  # ONNX Runtime would count the host's CPUs
        instances = sum(group.count or 1 for group in config.instance_group)
        threads.string_value = str(max(1, usable_cpus() // instances))
    return config


def _for_the_bridge(config: ModelConfig) -> None:
    """The bridge runs in place of Triton's Python backend, and takes the queue's policy from the batcher."""
    config.runtime, batching = LIBRARY, config.dynamic_batching
    if (policy := batching.default_queue_policy).timeout_action != policy.REJECT:
        policy.default_timeout_microseconds = 0
    for name in QUEUE_PARAMETERS:
        config.parameters[name].string_value = str(min(int(getattr(policy, name)), 10**15))
    batching.ClearField("default_queue_policy")
    batching.ClearField("priority_queue_policy")


def version_parameters(versions: Iterable[int]) -> list[str]:
    """All that a native model's configuration may hold about these versions."""
    names = wire.version_parameter, wire.columns_parameter, wire.description_parameter, wire.catalog_parameter
    return [name(version) for version in versions for name in names]


def queue_limit(config: ModelConfig) -> int:
    if config.runtime == LIBRARY:
        return int(config.parameters[QUEUE_PARAMETERS[0]].string_value)
    return config.dynamic_batching.default_queue_policy.max_queue_size


def uses_gpu(config: ModelConfig) -> bool:
    return uses_cuda(config) or DEVICE in config.parameters


def uses_cuda(config: ModelConfig) -> bool:
    return any(group.kind == ModelInstanceGroup.KIND_GPU for group in config.instance_group)


def read_config(path: Path) -> ModelConfig:
    try:
        return text_format.Parse(path.read_text(encoding="utf-8"), ModelConfig())
    except (OSError, ValueError, text_format.ParseError) as error:
        raise ModelError(f"{path} is not a readable Triton configuration: {error!s:.300}") from error


def write_config(path: Path, config: ModelConfig) -> None:
    with staged(path) as new:  # a server may be reading it
        new.write_text(text_format.MessageToString(config), encoding="utf-8")
