"""Single-threaded inference on an ONNX graph, with ONNX Runtime or OpenVINO."""

import os
import sys
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from types import ModuleType

import numpy as np

from faceline.arrays import Array, Pixels
from faceline.errors import InferenceRuntimeError
from faceline.neural.graph_cache import get_or_build_cached

CPU_PROVIDER = "CPUExecutionProvider"
LOG_LEVEL_ERROR = 3
OPENVINO_CONFIG = {
    "INFERENCE_NUM_THREADS": 1,
    "NUM_STREAMS": 1,
    "ENABLE_CPU_PINNING": False,  # Otherwise every worker process pins itself to the same core.
}
OPENVINO_CONVERTER = "openvino.tools.ovc"

InferenceFunction = Callable[[Array], list[Array]]


class InferenceSession(ABC):
    """Runs `graph`, the bytes of an ONNX file with one input. The graph is compiled on first use."""

    def __init__(self, graph: Pixels) -> None:
        self.graph = graph
        self._functions_by_pid: dict[int, InferenceFunction] = {}
        self._lock = threading.Lock()  # An OpenVINO request serves one thread at a time.

    def run(self, inputs: Array) -> list[Array]:
        with self._lock:
            # An inherited session can hang a forked child, so each process compiles its own.
            if (function := self._functions_by_pid.get(os.getpid())) is None:
                function = self._functions_by_pid[os.getpid()] = self._compile_graph()
            return function(inputs)

    @abstractmethod
    def _compile_graph(self) -> InferenceFunction: ...


class OnnxRuntimeSession(InferenceSession):
    def __init__(self, graph: Pixels, provider: str = CPU_PROVIDER) -> None:
        super().__init__(graph)
        self._provider = provider

    def _compile_graph(self) -> InferenceFunction:
        import onnxruntime

        if self._provider not in (available := onnxruntime.get_available_providers()):
            raise InferenceRuntimeError(
                f"FACELINE_EXECUTION_PROVIDER is {self._provider}, "
                f"but ONNX Runtime has only {', '.join(available)}."
            )
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = LOG_LEVEL_ERROR
        # A memory pattern is cached for every input shape, and photos have arbitrary shapes.
        options.enable_mem_pattern = False
        session = onnxruntime.InferenceSession(self.graph.tobytes(), options, providers=[self._provider])
        # A listed provider whose libraries fail to load is silently replaced by the CPU.
        if self._provider not in session.get_providers():
            raise InferenceRuntimeError(
                f"FACELINE_EXECUTION_PROVIDER is {self._provider}, but ONNX Runtime could not start it. "
                "Install its driver and libraries, or unset the variable to use the CPU."
            )
        session.disable_fallback()
        input_name = session.get_inputs()[0].name
        return lambda inputs: list(session.run(None, {input_name: inputs}))


class OpenVinoSession(InferenceSession):
    """`precision` applies to the layers that are not int8."""

    def __init__(self, graph: Pixels, precision: str = "f32") -> None:
        super().__init__(graph)
        self._config = OPENVINO_CONFIG | {"INFERENCE_PRECISION_HINT": precision}

    def _compile_graph(self) -> InferenceFunction:
        openvino, graph = import_openvino(), self.graph.tobytes()
        core = openvino.Core()

        def export_compiled_graph() -> Pixels:
            model = core.compile_model(core.read_model(graph), "CPU", self._config)
            return np.frombuffer(model.export_model().getvalue(), np.uint8)

        cpu = [core.get_property("CPU", name) for name in ("FULL_DEVICE_NAME", "OPTIMIZATION_CAPABILITIES")]
        target = repr([openvino.__version__, self._config, cpu, os.environ.get("ONEDNN_MAX_CPU_ISA")])
        compiled = get_or_build_cached(target.encode() + graph, export_compiled_graph)
        request = core.import_model(compiled.tobytes(), "CPU", self._config).create_infer_request()
        return lambda inputs: list(request.infer(inputs, share_inputs=True).to_tuple())


def has_native_bfloat16() -> bool:
    return "BF16" in import_openvino().Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")


def import_openvino() -> ModuleType:
    """Import OpenVINO without its model converter, which sends a telemetry event when it is imported."""
    if "openvino" not in sys.modules:
        sys.modules[OPENVINO_CONVERTER] = None  # type: ignore[assignment]  # Its import raises ImportError.
        try:
            import openvino  # noqa: F401
        finally:
            del sys.modules[OPENVINO_CONVERTER]
    return sys.modules["openvino"]
