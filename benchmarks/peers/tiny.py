"""A Llama of one layer, with random weights."""

import torch
from transformers import LlamaConfig, LlamaForCausalLM


def make_tiny(folder, words, width, inner, heads, **saving):
    torch.manual_seed(0)
    config = LlamaConfig(
        vocab_size=words,
        hidden_size=width,
        intermediate_size=inner,
        num_hidden_layers=1,
        num_attention_heads=heads,
        num_key_value_heads=1,
        tie_word_embeddings=True,
    )
    model = LlamaForCausalLM(config).to(torch.bfloat16)
    model.model.layers[0].mlp.down_proj.weight.data[3, :32] = 0  # libraries differ most on a zero block
    model.save_pretrained(folder, **saving)
