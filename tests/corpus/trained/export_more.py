#!/usr/bin/env python3
"""As export.py, for two architectures and one converter that the analysis was not developed on."""

import onnx
import onnxslim
import transformers

import convert
import export


def slimmed(target, source):
    onnx.save(onnxslim.slim(str(source)), target)


def conversions(family, base):
    slim = family.model("slim", slimmed, base)
    family.model("slim_fp16", convert.fp16, slim)
    family.model("int8", convert.int8, base, ["MatMul"])
    family.model("q4", convert.q4, base)


def dinov2(family):
    feeds = family.data(lambda part: {"pixel_values": export.imagenet(part)["image"]})
    net = transformers.AutoModel.from_pretrained("facebook/dinov2-small", attn_implementation="eager")
    axes = {"pixel_values": {0: "batch"}, "last_hidden_state": {0: "batch"}}
    conversions(
        family, family.model("base", convert.torchscript, export.Keywords(net, feeds, "last_hidden_state"), feeds, axes)
    )


def distilbert(family):
    repository = "distilbert/distilbert-base-uncased"
    feeds = family.data(lambda part: export.tokens(repository, part))
    net = transformers.AutoModel.from_pretrained(repository, attn_implementation="eager")
    axes = dict.fromkeys([*feeds, "last_hidden_state"], export.TEXT_AXES)
    conversions(
        family, family.model("base", convert.torchscript, export.Keywords(net, feeds, "last_hidden_state"), feeds, axes)
    )


if __name__ == "__main__":
    export.main((dinov2, distilbert))
