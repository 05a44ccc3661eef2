"""Exports a trained GPT-2 with a KV cache and every length dynamic, named as Optimum names them.

Usage, with torch installed: export_decoder.py TARGET
"""

import sys

import torch
import transformers


class Decoder(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.model = transformers.AutoModel.from_pretrained("openai-community/gpt2", attn_implementation="eager")

    def forward(self, ids, mask, positions, *past):
        cache = transformers.DynamicCache()
        for layer in range(len(past) // 2):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        return self.model(ids, attention_mask=mask, position_ids=positions, past_key_values=cache).last_hidden_state


if __name__ == "__main__":
    names = [f"past_key_values.{layer}.{part}" for layer in range(12) for part in ("key", "value")]
    tokens = {0: "batch_size", 1: "sequence_length"}
    axes = {
        "input_ids": tokens,
        "attention_mask": {0: "batch_size", 1: "past_sequence_length + 1"},
        "position_ids": tokens,
    }
    axes |= dict.fromkeys(names, {0: "batch_size", 2: "past_sequence_length"})
    ids, mask = torch.ones(3, 4, dtype=torch.int64), torch.ones(3, 10, dtype=torch.int64)
    mask[1, -1] = 0
    inputs = ids, mask, ids.cumsum(1) + 5, *(torch.randn(3, 12, 6, 64) for _ in names)
    with torch.no_grad():
        torch.onnx.export(
            Decoder().eval(),
            inputs,
            sys.argv[1],
            input_names=list(axes),
            dynamic_axes=axes,
            opset_version=17,
            dynamo=False,
        )
