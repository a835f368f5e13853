"""Writes a small Llama with random weights, whose every token is a word.

random_model.py MODEL.gguf
"""

import sys

import gguf
import numpy

WIDTH, HEADS, LAYERS = 128, 2, 2
special = ["<unk>", "<s>", "</s>"] + [f"<0x{byte:02X}>" for byte in range(256)]
words = [f"▁word{number}" for number in range(253)]
kinds = gguf.TokenType
writer = gguf.GGUFWriter(sys.argv[1], "llama")
writer.add_context_length(16384)
writer.add_embedding_length(WIDTH)
writer.add_feed_forward_length(WIDTH)
writer.add_block_count(LAYERS)
writer.add_head_count(HEADS)
writer.add_layer_norm_rms_eps(1e-5)
writer.add_tokenizer_model("llama")
writer.add_token_list(special + words)
writer.add_token_scores([0.0] * 512)
writer.add_token_types([kinds.UNKNOWN] + [kinds.CONTROL] * 2 + [kinds.BYTE] * 256 + [kinds.NORMAL] * len(words))

random = numpy.random.default_rng(1)


def weights(rows):
    return random.standard_normal((rows, WIDTH), numpy.float32) / 8


output = weights(512) * 40
output[: len(special)] = 0
tensors = {"token_embd": weights(512), "output": output, "output_norm": numpy.ones(WIDTH, numpy.float32)}
for layer in range(LAYERS):
    for name in "attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down":
        tensors[f"blk.{layer}.{name}"] = weights(WIDTH)
    for name in "attn_norm", "ffn_norm":
        tensors[f"blk.{layer}.{name}"] = numpy.ones(WIDTH, numpy.float32)
for name, tensor in tensors.items():
    writer.add_tensor(f"{name}.weight", tensor)
writer.write_header_to_file()
writer.write_kv_data_to_file()
writer.write_tensors_to_file()
writer.close()
