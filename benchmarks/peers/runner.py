"""Installs a peer, and times its plain loop in several processes."""

import json
import os
import subprocess
import time
import venv
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

from platformdirs import user_cache_path

from faceline.settings import Settings
from faceline_workers import ONE_THREAD

LOOP_PATH = Path(__file__).with_name("loop.py")
# The arguments of each `pip install`. face_recognition requires dlib, which dlib-bin provides as a wheel.
PEERS = {
    "haar": [["opencv-contrib-python-headless>=4.10,<5"]],
    "face_recognition": [
        ["dlib-bin", "face-recognition-models", "numpy", "pillow", "setuptools<80"],
        ["--no-deps", "face-recognition==1.3.0"],
    ],
    "sface": [["opencv-python-headless>=5"]],
}


def run_peer(name, photos, gallery, output_path=None, process_count=2, **settings):
    """Return the seconds that the peer takes for `photos`, excluding start-up and enrollment.

    `gallery` has one directory per person, or is None. `output_path` receives the records as JSON Lines.
    `settings` are passed to the peer's class.
    """
    python = install_peer(name)
    gallery_paths = [str(path) for path in sorted(Path(gallery).glob("*/*"))] if gallery else []
    with TemporaryDirectory() as temporary_directory, ExitStack() as stack:
        directory, processes = Path(temporary_directory), []
        if name == "sface":
            settings |= _write_networks(directory)
        for index in range(process_count):
            start, end = (len(photos) * bound // process_count for bound in (index, index + 1))
            photo_paths = [str(path) for path in photos[start:end]]
            task = {"peer": name, "settings": settings, "gallery": gallery_paths, "photos": photo_paths}
            (task_path := directory / f"{index}.json").write_text(json.dumps(task))
            options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "env": os.environ | ONE_THREAD}
            processes.append(stack.enter_context(subprocess.Popen([python, LOOP_PATH, task_path], **options)))
            stack.callback(processes[-1].kill)
        _wait_for_line(processes, name)
        start_time = time.perf_counter()
        for process in processes:
            process.stdin.close()
        _wait_for_line(processes, name)
        seconds = time.perf_counter() - start_time
        if output_path:
            Path(output_path).write_bytes(b"".join(map(Path.read_bytes, sorted(directory.glob("*.jsonl")))))
    return seconds


def install_peer(name):
    """Return the peer's Python interpreter, creating its environment on first use."""
    directory = user_cache_path("faceline") / "peers" / name
    python, marker_path = directory / "bin" / "python", directory / "installed.json"
    requirements = json.dumps(PEERS[name])
    if not marker_path.is_file() or marker_path.read_text() != requirements:
        venv.create(directory, clear=True, with_pip=True, symlinks=True)
        for arguments in PEERS[name]:
            subprocess.run([python, "-m", "pip", "install", "--quiet", *arguments], check=True)
        marker_path.write_text(requirements)
    return python


def _wait_for_line(processes, name):
    if not all(process.stdout.readline() for process in processes):
        raise RuntimeError(f"The {name} peer exited; its error is above.")


def _write_networks(directory):
    """Write YuNet as published, and SFace in float32 with the planar input that OpenCV supplies."""
    import onnx

    from faceline.neural.sface_graph import INPUT_SIDE, build_sface_graph
    from faceline.neural.weights import SFACE, YUNET, read_weights, write_atomically

    models_directory = Settings.load().models
    detector_path = write_atomically(directory / YUNET.name, read_weights(YUNET, models_directory))
    model = onnx.load_from_string(build_sface_graph(read_weights(SFACE, models_directory)).tobytes())
    _, cast, *nodes = model.graph.node
    inputs = onnx.helper.make_tensor_value_info(
        cast.output[0], onnx.TensorProto.FLOAT, [1, 3, *[INPUT_SIDE] * 2]
    )
    graph = onnx.helper.make_graph(nodes, "sface", [inputs], model.graph.output, model.graph.initializer)
    embedder_path = directory / "sface.onnx"
    onnx.save(onnx.helper.make_model(graph, opset_imports=model.opset_import), embedder_path)
    return {"detector_path": str(detector_path), "embedder_path": str(embedder_path)}
