"""Writes an untrained RF-DETR as ONNX, and its own answers: python rf_detr_export.py PACKAGE_FOLDER FRAME..."""

import os
import sys

if __name__ == "__main__":
    sys.path.insert(0, sys.argv[1])
    os.environ["HF_HUB_OFFLINE"] = "1"

    import numpy as np
    import torch
    from PIL import Image
    from rfdetr import RFDETRNano

    torch.manual_seed(0)
    model = RFDETRNano(pretrain_weights=None, num_classes=3, device="cpu", resolution=192)
    model.model.model.class_embed.bias.data[:] = torch.tensor([-1.5, -1.5, -1.5, -20])
    found = [model.predict(Image.open(file).convert("RGB"), threshold=0.25) for file in sys.argv[2:]]
    np.savez("own.npz", *(np.column_stack([one.xyxy, one.confidence, one.class_id]) for one in found))
    model.export(output_dir=".", verbose=False)
