"""The figures of docs/torch.md: SmolLM2-135M-Instruct under quantize_model. Part of `make peers`.

It downloads the model. The texts are topics of Python's own help, which change a little with its version.
"""

import copy
import sys
import time
from pydoc_data.topics import topics

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import refquant as rq
from refquant.torch import calibrate, quantize_model

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
ORIGINAL = AutoModelForCausalLM.from_pretrained(NAME, dtype="float32")
TOKENIZER = AutoTokenizer.from_pretrained(NAME)


def tokens(topic, count):
    ids = TOKENIZER(topics[topic], return_tensors="pt", truncation=True, max_length=count).input_ids
    assert ids.shape[1] == count
    return ids


def quantized(weights, activations, **options):
    model = copy.deepcopy(ORIGINAL)
    return quantize_model(model, weights=weights, activations=activations, exclude="lm_head", **options)


@torch.no_grad()
def evaluate(label, model, ids, baseline=None):
    """Print the perplexity, and return the logarithms of the probabilities."""
    start = time.process_time()
    result = model(ids, labels=ids)
    line = f"  {label:42} perplexity {result.loss.exp():7.2f}, {time.process_time() - start:5.1f} CPU s"
    predicted = result.logits[0].log_softmax(-1)
    if baseline is not None:
        divergence = torch.nn.functional.kl_div(predicted, baseline, reduction="batchmean", log_target=True)
        line += f", KL {divergence:.4f}"
    print(line, flush=True)
    return predicted


def perplexities():
    ids = tokens("execmodel", 2048)
    evaluate("original", ORIGINAL, ids)
    for weights, activations in (
        ("nvfp4", None),
        ("nvfp4", "nvfp4"),
        ("mxfp4", "mxfp4"),
        ("fp8_row", "fp8_row"),
    ):
        evaluate(f"{weights}, {activations}", quantized(weights, activations), ids)
    static = calibrate(quantized("nvfp4", "nvfp4", static=True), tokens("specialnames", 1024).split(256, 1))
    evaluate("nvfp4, nvfp4, static", static, ids)


def training():
    ids, model = tokens("execmodel", 128), quantized("nvfp4", "nvfp4")
    before = model(ids, labels=ids).loss
    before.backward()
    torch.optim.SGD(model.parameters(), lr=0.01).step()
    with torch.no_grad():
        print(f"  loss {before:.3f}, and after one step {model(ids, labels=ids).loss:.3f}", flush=True)


def accumulators():
    ids, h100 = tokens("execmodel", 128), rq.get_accumulator("h100")
    narrow = [h100.replace(name=f"h100 with {n} bits", bits=n) for n in (9, 7)]
    evaluate("original", ORIGINAL, ids)
    for recipe, units in (("fp8_row", [h100, *narrow]), ("nvfp4", ["b200"])):
        exact = evaluate(f"{recipe} on exact", quantized(recipe, recipe, accumulator="exact"), ids)
        evaluate(f"{recipe} in torch's float32", quantized(recipe, recipe), ids, exact)
        for unit in map(rq.get_accumulator, units):
            evaluate(f"{recipe} on {unit.name}", quantized(recipe, recipe, accumulator=unit), ids, exact)


if __name__ == "__main__":
    for part in (perplexities, training, accumulators):
        if part.__name__ in (sys.argv[1:] or [part.__name__]):
            print(part.__name__)
            part()
