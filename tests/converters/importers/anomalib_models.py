"""Trains anomalib's models on FOLDER/set, and saves each with its own predictions. It runs apart from the tests."""

import sys
from pathlib import Path


def main(folder):
    import numpy as np
    import torch
    from anomalib import models
    from anomalib.data import Folder
    from anomalib.engine import Engine

    def built(kind, *sizes, **options):
        return kind(
            pre_processor=models.Patchcore.configure_pre_processor(*sizes), visualizer=False, evaluator=False, **options
        )

    size, backbone = (64, 96), {"backbone": "resnet18.a1_in1k"}
    for name, model in {
        "patchcore": built(models.Patchcore, coreset_sampling_ratio=0.01, **backbone),
        "padim": built(models.Padim, size, (48, 80), n_features=24, **backbone),
        "stfpm": built(models.Stfpm, size, **backbone),
    }.items():
        torch.manual_seed(0)
        data = Folder("set", "good", folder / "set", "bad", num_workers=0, val_split_mode="same_as_test", seed=0)
        engine = Engine(default_root_dir=folder / "runs", accelerator="cpu", max_epochs=1, logger=False)
        engine.fit(model, datamodule=data)
        engine.trainer.save_checkpoint(folder / f"{name}.ckpt")
        items = [item for batch in engine.predict(model, data_path=folder / "set") for item in batch]
        fields = ("image_path", "pred_score", "pred_label", "anomaly_map")
        np.savez(folder / f"{name}.npz", **{key: [np.asarray(getattr(item, key)) for item in items] for key in fields})
        if name != "stfpm":
            model.to_onnx(folder, name)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
