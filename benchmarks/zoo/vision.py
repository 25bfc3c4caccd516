"""Convolutional networks."""

import torch
import torchvision
from torch import nn
from torchvision.models import detection, resnet

from .catalog import example_inputs
from .export import Network
from .variant import Variant


def classifier(variant: Variant) -> Network:
    has_side_heads = variant.name in ("googlenet", "inception_v3")
    options = {"aux_logits": False, "init_weights": False} if has_side_heads else {}
    return Network(torchvision.models.get_model(variant.name, **options))


def pretrained_resnet(depth: int) -> Network:
    import timm

    return Network(timm.create_model(f"resnet{depth}.a1_in1k", pretrained=True), pretrained=True)


def resnet_to_quantise(variant: Variant) -> Network:
    if variant.small:
        return Network(resnet.ResNet(resnet.BasicBlock, [1, 1, 1, 1], num_classes=100))
    return pretrained_resnet(18)


def faster_rcnn(variant: Variant) -> Network:
    """Few proposals and detections: among many, near ties would let rounding change the selection."""
    side = example_inputs(variant)["input"].shape[-1]
    options = {
        "num_classes": 5,
        "min_size": side,
        "max_size": side,
        "rpn_pre_nms_top_n_test": 50,
        "rpn_post_nms_top_n_test": 20,
        "box_detections_per_img": 10,
    }
    if variant.small:
        backbone = torchvision.models.mobilenet_v2().features[:7]
        backbone.out_channels = 32
        anchors = detection.rpn.AnchorGenerator(sizes=((16, 32, 64),), aspect_ratios=((0.5, 1.0, 2.0),))
        net = detection.FasterRCNN(backbone, rpn_anchor_generator=anchors, **options)
    else:
        backbone = detection.backbone_utils.resnet_fpn_backbone(
            backbone_name="resnet18", weights=None, norm_layer=nn.BatchNorm2d
        )
        net = detection.FasterRCNN(backbone, **options)
    outputs = ("boxes", "labels", "scores")

    def detect(net: nn.Module, images: torch.Tensor) -> object:
        found = net(images)[0]
        return tuple(found[name] for name in outputs)

    return Network(net, detect, outputs)
