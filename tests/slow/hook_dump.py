"""Exports a trained model, and dumps its modules' outputs with the snippet in docs/references.md.

Usage, with torch installed: hook_dump.py minilm|resnet18. It writes into the current folder.
"""

import re
import sys
from pathlib import Path

import torch

DOCS = Path(__file__).resolve().parents[2] / "docs" / "references.md"


class Encoder(torch.nn.Module):
    def __init__(self):
        import transformers

        super().__init__()
        self.bert = transformers.AutoModel.from_pretrained(
            "sentence-transformers/all-MiniLM-L6-v2", attn_implementation="eager", add_pooling_layer=False
        )

    def forward(self, input_ids, attention_mask):
        return self.bert(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state


def minilm():
    mask = torch.ones(2, 24, dtype=torch.int64)
    mask[1, 17:] = 0
    return Encoder(), {"input_ids": torch.randint(1000, 30000, mask.shape), "attention_mask": mask}


def resnet18():
    import timm

    return timm.create_model("resnet18.a1_in1k", pretrained=True), {"x": torch.randn(1, 3, 96, 96)}


if __name__ == "__main__":
    torch.manual_seed(0)
    model, inputs = {"minilm": minilm, "resnet18": resnet18}[sys.argv[1]]()
    model.eval()
    torch.onnx.export(
        model, tuple(inputs.values()), "model.onnx", input_names=list(inputs), opset_version=17, dynamo=False
    )
    exec(re.search(r"```python\n(.*?)```", DOCS.read_text(), re.S)[1], {"model": model, "inputs": inputs})
