"""Find the sentence nearest in meaning to a question, with all-MiniLM-L6-v2 on the array.

pip install ".[examples]"
python examples/search.py ["A QUESTION"] [--device sim:npu1]
"""

import argparse

import torch
from transformers import AutoModel, AutoTokenizer

import npu_ops as npu

REPOSITORY = "sentence-transformers/all-MiniLM-L6-v2"
SENTENCES = [
    "Knead the dough and let it rise overnight.",
    "The train to Lyon leaves from platform four.",
    "Dimming the screen makes a laptop's charge last longer.",
    "Owls hunt at night, mostly by ear.",
]


@torch.no_grad()
def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("question", nargs="?", default="How do I save battery?")
    parser.add_argument("--device")
    arguments = parser.parse_args()

    tokenizer = AutoTokenizer.from_pretrained(REPOSITORY)
    model = AutoModel.from_pretrained(REPOSITORY, dtype=torch.bfloat16)
    options = {"device": arguments.device, "precision": "high", "frozen_weights": True}
    model.compile(backend="npu_ops", options=options)

    texts = [arguments.question, *SENTENCES]
    tokens = tokenizer(texts, padding=True, truncation=True, return_tensors="pt")
    model(**tokens)  # The first call packs the weights.
    with npu.profile(timed=False) as counts:
        states = model(**tokens).last_hidden_state.float()
    sums = (states * tokens.attention_mask[..., None]).sum(1)
    question, *embeddings = torch.nn.functional.normalize(sums)
    likeness = [float(question @ each) for each in embeddings]
    for score, sentence in sorted(zip(likeness, SENTENCES, strict=True), reverse=True):
        print(f"{score:5.2f}  {sentence}")
    print(f"Dispatches: {counts.dispatches}")


if __name__ == "__main__":
    main()
