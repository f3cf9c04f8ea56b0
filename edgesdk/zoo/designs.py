"""The five published inspection designs, each as its changes to a base network."""

from torch import nn

from edgesdk.zoo.bases import leaky_relu, tiny_elan, yolov5s, yolov5s_neck, yolov7, yolov7_tiny
from edgesdk.zoo.blocks import C3, CBAM, DRSPD, ECA, GAM, MPS, SPP, EfficientViTBlock, GnCSP, MBConv, Residual, SPDConv
from edgesdk.zoo.blocks.conv import Conv
from edgesdk.zoo.classifier import CropClassifier
from edgesdk.zoo.necks import BPANet, LateralSkips, PANet
from edgesdk.zoo.network import Backbone, PerLevel, Scale, Yolo, numbered_names


def _neck_of(network: Yolo) -> PANet:
    assert isinstance(network.neck, PANet)
    return network.neck


def bcgs_yolov7_tiny(scale: Scale, num_classes: int) -> Yolo:
    """Tiny defects on steel parts: SPD-Conv for all downsampling, CBAM, a BPANet neck, gnCSP before the heads."""
    network = yolov7_tiny(scale, num_classes)
    backbone, neck = network.backbone, dict(_neck_of(network).items())
    c1, c2, c3, c4 = scale.channels(32, 64, 128, 256)
    downsampling = {"stem": (3, c1), "down2": (c1, c2), "down3": (c2, c2), "down4": (c3, c3), "down5": (c4, c4)}
    for name, widths in downsampling.items():
        backbone[name] = SPDConv(*widths, act=leaky_relu)
    neck["down4"], neck["down5"] = SPDConv(c2, c3, act=leaky_relu), SPDConv(c3, c4, act=leaky_relu)
    neck["middle4"] = tiny_elan(scale, c3, c3)  # a sum is half as wide as the base's concatenation
    for name, width in {"out3": c2, "out4": c3, "out5": c4}.items():
        neck[name] = GnCSP(width, width, scale.repeats(2), act=leaky_relu)
    attention = PerLevel(map(CBAM, backbone.channels))
    network.neck = nn.Sequential(attention, BPANet(backbone.channels, (c2, c3, c4), leaky_relu, **neck))
    return network


def simam_yolov7(scale: Scale, num_classes: int) -> Yolo:
    """Screws: MP-S for the backbone's max-pool downsampling."""
    network = yolov7(scale, num_classes)
    for name, width in zip(("down3", "down4", "down5"), scale.channels(256, 512, 1024), strict=True):
        network.backbone[name] = MPS(width, width)
    return network


def drspd_yolov7(scale: Scale, num_classes: int) -> Yolo:
    """Fabric: DR-SPD for the stride-8 ELAN and its downsampling, GAM at the neck's entries, three lateral skips."""
    network = yolov7(scale, num_classes)
    backbone, neck = network.backbone, _neck_of(network)
    c128, c256, c512, c1024 = scale.channels(128, 256, 512, 1024)
    # In its two halves, because the neck takes the map between them.
    backbone["stage3"], backbone["down4"] = DRSPD(c256, c512, c128, scale.repeats(2))
    neck["entries"] = nn.Sequential(neck["entries"], PerLevel(map(GAM, (c128, c256, c512))))
    network.neck = LateralSkips(neck, backbone.channels, (c256, c512, c1024))
    return network


def yolov5_efficientnet(scale: Scale, num_classes: int) -> Yolo:
    """Hot-rolled steel: a one-class early YOLOv5s (Focus, SPP) finds defects, and EfficientNet-B2 names them."""
    network = yolov5s(scale, 1)
    c1, c3, c5 = scale.channels(32, 128, 512)
    network.backbone["stem"] = SPDConv(3, c1, 3)
    network.backbone["stage3"] = C3(c3, c3, scale.repeats(3))
    network.backbone["stage5"] = nn.Sequential(SPP(c5, c5), C3(c5, c5, scale.repeats(1), shortcut=False))
    network.second_stage = CropClassifier(numbered_names(num_classes))
    network.names = ["defect"]
    return network


def yolo_wdd(scale: Scale, num_classes: int) -> Yolo:
    """Wood boards: an EfficientViT-B0 backbone under YOLOv5s's neck, with ECA on the three maps of each."""
    backbone = _efficientvit_b0(scale)
    channels = scale.channels(128, 256, 512)
    for name, width in zip(("stage3", "stage4", "stage5"), backbone.channels, strict=True):
        backbone[name] = nn.Sequential(backbone[name], ECA(width))
    neck = yolov5s_neck(scale, backbone.channels)
    neck["exits"] = PerLevel(map(ECA, channels))
    return Yolo(backbone, neck, channels, num_classes)


def _efficientvit_b0(scale: Scale) -> Backbone:
    """Closed by YOLOv5's spatial pyramid."""

    def local(width: int) -> nn.Sequential:
        return nn.Sequential(*(Residual(MBConv(width, width)) for _ in range(scale.repeats(1))))

    def attentive(width: int) -> nn.Sequential:
        return nn.Sequential(*(EfficientViTBlock(width) for _ in range(scale.repeats(2))))

    c1, c2, c3, c4, c5 = scale.channels(8, 16, 32, 64, 128)
    return Backbone(
        (c3, c4, c5),
        stem=nn.Sequential(Conv(3, c1, 3, 2, act=nn.Hardswish), Residual(MBConv(c1, c1, expansion=1))),
        down2=MBConv(c1, c2, 2),
        stage2=local(c2),
        down3=MBConv(c2, c3, 2),
        stage3=local(c3),
        down4=MBConv(c3, c4, 2),
        stage4=attentive(c4),
        down5=MBConv(c4, c5, 2),
        stage5=nn.Sequential(attentive(c5), SPP(c5, c5)),
    )
