"""Partitions a Hugging Face Llama over 2x4 devices, and checks it against PyTorch."""

import numpy as np
import torch
from transformers import LlamaConfig, LlamaForCausalLM

import mlir_mesh

sizes = {"vocab_size": 256, "hidden_size": 64, "intermediate_size": 176}
model = LlamaForCausalLM(LlamaConfig(num_hidden_layers=2, num_attention_heads=8, **sizes)).eval()
tokens = torch.randint(256, (4, 16))

module, arrays = mlir_mesh.from_torch(model, tokens)
by_rows = ["*.[qkv]_proj.*", "*.gate_proj.*", "*.up_proj.*", "*.embed_tokens.*", "lm_head.*"]
by_columns = ["*.o_proj.*", "*.down_proj.*"]
args = dict.fromkeys(by_rows, ("model",)) | dict.fromkeys(by_columns, (None, "model"))
plan = mlir_mesh.Plan({"data": 2, "model": 4}, {"input_ids": ["data"], **args})
mlir_mesh.partition(module, plan)

(logits,) = mlir_mesh.run(module, *arrays)
np.testing.assert_allclose(logits, model(tokens).logits.detach(), atol=1e-5)
print(mlir_mesh.cost(module))
