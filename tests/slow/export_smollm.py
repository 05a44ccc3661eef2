"""Exports SmolLM2-135M-Instruct with its KV cache, named as Optimum names it.

Usage, with torch installed: export_smollm.py TARGET
"""

import sys

import torch
import transformers

LAYERS, HEADS, HEAD_SIZE = 30, 3, 64


class Decoder(torch.nn.Module):
    def __init__(self):
        super().__init__()
        name = "HuggingFaceTB/SmolLM2-135M-Instruct"
        self.model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)

    def forward(self, ids, mask, positions, *past):
        cache = transformers.DynamicCache()
        for layer in range(LAYERS):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        # Made here, since the library's way of making it changes between versions, and does not always trace.
        places = torch.ones_like(mask[0]).cumsum(0)
        visible = (places[None] <= places[-ids.shape[1] :, None]) & mask[:, None, None].bool()
        bias = torch.where(visible, 0.0, torch.finfo(torch.float32).min)
        logits = self.model(ids, attention_mask=bias, position_ids=positions, past_key_values=cache).logits
        return logits, *(part for layer in cache.layers for part in (layer.keys, layer.values))


if __name__ == "__main__":
    parts = [f"{layer}.{part}" for layer in range(LAYERS) for part in ("key", "value")]
    tokens = {0: "batch_size", 1: "sequence_length"}
    inputs = {"input_ids": tokens, "attention_mask": {0: "batch_size", 1: "total_length"}, "position_ids": tokens}
    inputs |= {f"past_key_values.{part}": {0: "batch_size", 2: "past_sequence_length"} for part in parts}
    outputs = {"logits": tokens} | {f"present.{part}": {0: "batch_size", 2: "total_length"} for part in parts}
    ids, mask = torch.ones(2, 4, dtype=torch.int64), torch.ones(2, 10, dtype=torch.int64)
    example = ids, mask, ids.cumsum(1) + 5, *(torch.randn(2, HEADS, 6, HEAD_SIZE) for _ in parts)
    with torch.no_grad():
        torch.onnx.export(
            Decoder().eval(),
            example,
            sys.argv[1],
            input_names=list(inputs),
            output_names=list(outputs),
            dynamic_axes=inputs | outputs,
            opset_version=17,
            dynamo=False,
        )
