"""Answer a question with SmolLM2-135M on the array, and compare the tokens with PyTorch's.

pip install ".[examples]"
python examples/generate.py ["A QUESTION"] [--tokens 32] [--device sim:npu1]
"""

import argparse

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import npu_ops as npu

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("question", nargs="?", default="Why is the sky blue?")
    parser.add_argument("--tokens", type=int, default=32)
    parser.add_argument("--device")
    arguments = parser.parse_args()

    tokenizer = AutoTokenizer.from_pretrained(REPOSITORY)
    model = AutoModelForCausalLM.from_pretrained(REPOSITORY, dtype=torch.float32)
    chat = [{"role": "user", "content": arguments.question}]
    prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")

    def answer():
        tokens = model.generate(**prompt, max_new_tokens=arguments.tokens, do_sample=False)
        return tokens[0, prompt.input_ids.shape[1] :].tolist()

    expected = answer()
    # `generate` calls `forward`. Compiling the model itself would leave it on the CPU.
    options = {"device": arguments.device, "frozen_weights": True}
    model.forward = torch.compile(model.forward, backend="npu_ops", options=options)
    with npu.profile(timed=False) as counts:
        tokens = answer()
    print(tokenizer.decode(tokens, skip_special_tokens=True))
    verdict = "the same as" if tokens == expected else "NOT the same as"
    print(f"{len(tokens)} tokens in {counts.dispatches} dispatches, {verdict} PyTorch's")


if __name__ == "__main__":
    main()
