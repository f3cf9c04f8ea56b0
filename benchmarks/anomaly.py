"""From frame to verdict on the bottles: `train patchcore` beside anomalib's models on OpenVINO, as they come.

PYTHONPATH=.venv/anomalib python -m benchmarks.anomaly
"""

import os
from pathlib import Path

import cv2
from sklearn.metrics import roc_auc_score

import edgesdk
from benchmarks.interleaving import interleaved_ms
from benchmarks.markdown import print_machine, print_markdown
from benchmarks.workloads import DATA, EXPORTS
from edgesdk.images import list_images
from edgesdk.zoo import train_patchcore

_SET, _FOLDER, _ROUNDS = DATA / "bottle", EXPORTS / "anomaly", 5
# Both on ResNet-18. PatchCore gets a bank as small as ours, from one batch: its default is 21 times as large.
_PEERS = {"Patchcore": {"coreset_sampling_ratio": 1 / 32}, "Padim": {"n_features": 100}}


def peer_model(name: str, size: tuple[int, int]) -> Path:
    from anomalib import models
    from anomalib.data import Folder
    from anomalib.engine import Engine

    path = _FOLDER / name / "weights" / "openvino" / "model.xml"
    if not path.exists():
        model = getattr(models, name)(backbone="resnet18.a1_in1k", visualizer=False, **_PEERS[name])
        data = Folder("bottle", "train/good", _SET, "test/broken_small", "test/good", num_workers=0, seed=0)
        batches = 1 if name == "Patchcore" else None
        engine = Engine(default_root_dir=_FOLDER / "runs", accelerator="cpu", logger=False, limit_train_batches=batches)
        engine.fit(model, datamodule=data)
        model.post_processor.enable_normalization = False  # its clipping would cost it AUROC
        # By default its PatchCore comes out fixed to batches of two.
        model.to_openvino(_FOLDER / name, input_size=size, onnx_kwargs={"dynamic_axes": None, "dynamic_shapes": None})
    return path


def main() -> None:
    from anomalib.deploy import OpenVINOInferencer

    if not (bundle := _FOLDER / "bottle.edge").exists():
        edgesdk.convert(train_patchcore(_SET, bundle.with_suffix(".safetensors")).checkpoint, bundle, data=_SET)
    files = list_images(_SET / "test")
    frames = [cv2.cvtColor(cv2.imread(str(file)), cv2.COLOR_BGR2RGB) for file in files]
    detectors = {name: edgesdk.Detector(bundle, backend=name, color="rgb") for name in ("native", "openvino")}
    tools = {f"edgesdk on {name}": lambda frame, own=own: own.predict(frame).score for name, own in detectors.items()}
    for name in _PEERS:
        path = peer_model(name, frames[0].shape[:2])
        os.chdir(_FOLDER)  # it writes a cache there
        peer = OpenVINOInferencer(path, "CPU")
        tools[f"anomalib's {name}"] = lambda frame, peer=peer: peer.predict(frame).pred_score.item()
    is_bad = [file.parent.name != "good" for file in files]
    times = interleaved_ms(tools, frames[::4], _ROUNDS)
    rows = [
        [name, f"{roc_auc_score(is_bad, list(map(tool, frames))):.3f}", f"{times[name]:.1f}"]
        for name, tool in tools.items()
    ]
    print_machine()
    print_markdown(["Tool", "AUROC", "ms"], rows)


if __name__ == "__main__":
    main()
