"""What a user of torch does with the module. test_package.py runs it where torch is installed."""

import io

import onnx
import torch
from torch import nn

import lockstep_onnx


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm, self.act = nn.Conv2d(4, 4, 3, padding=1), nn.BatchNorm2d(4), nn.LeakyReLU(0.2, True)

    def forward(self, x):
        return x + self.act(self.norm(self.conv(x)))


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks, self.drop, self.head = nn.Sequential(Block(), Block(), Block()), nn.Dropout(), nn.Linear(4, 5)

    def forward(self, image):
        return {"scores": self.head(self.drop(self.blocks(image).mean((2, 3))))}


torch.manual_seed(0)
net, x = Net(), torch.randn(6, 4, 8, 8, requires_grad=True)
file = io.BytesIO()
torch.onnx.export(net, (x,), file, input_names=["pixels"], dynamic_axes={"pixels": {0: "n"}}, dynamo=False)
model = onnx.load_from_string(file.getvalue())

for inputs in (x, {"pixels": x.detach().numpy()}, torch.utils.data.DataLoader(x.detach(), batch_size=4)):
    report = lockstep_onnx.check(model, net, inputs)
    assert report.passed and report.submodule is None, report
assert net.training and net.drop.training and not net.head._forward_hooks

faulty = onnx.load_from_string(file.getvalue())
[node for node in faulty.graph.node if node.op_type == "LeakyRelu"][1].attribute[0].f = 0.1
report = lockstep_onnx.check(faulty, net, x)
assert not report.passed and report.submodule == "blocks.1.act" and "blocks.1.act" in report.summary, report

assert not lockstep_onnx.compare(model, faulty, x).passed
assert lockstep_onnx.compare(model, model, {"pixels": x.bfloat16()}).verdict == "identical"
