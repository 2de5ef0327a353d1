"""Classify a photograph with a pretrained ResNet-18 on the array, and compare with PyTorch.

pip install ".[examples]"
python examples/resnet18.py [PHOTOGRAPH] [--device sim:npu1] [--report]
"""

import argparse
import json
import sys
from pathlib import Path

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from matplotlib.cbook import get_sample_data
from PIL import Image, ImageOps
from safetensors.torch import load_file

import npu_ops as npu
from npu_ops.torch.models import resnet18

REPOSITORY = "timm/resnet18.a1_in1k"


def read_photograph(path):
    """Cropped, scaled and normalised as the checkpoint's own settings ask."""
    config = json.loads(Path(hf_hub_download(REPOSITORY, "config.json")).read_text())
    settings = config["pretrained_cfg"]
    side = settings["input_size"][-1]
    outer = int(side / settings["crop_pct"])
    with Image.open(path) as photograph:
        upright = ImageOps.exif_transpose(photograph).convert("RGB")
    margin = (outer - side) // 2
    square = ImageOps.fit(upright, (outer, outer), Image.Resampling.BICUBIC)
    pixels = np.asarray(square)[margin : margin + side, margin : margin + side] / 255
    normalised = (pixels - settings["mean"]) / settings["std"]
    return torch.from_numpy(normalised).permute(2, 0, 1)[None].contiguous()


@torch.no_grad()
def classify(weights, image, device, show_report):
    """Whether the array gives PyTorch's top class."""
    model = resnet18().eval()
    model.load_state_dict(weights)
    model.to(image.dtype)
    compiled = torch.compile(model, backend="npu_ops", options={"device": device})
    with npu.profile(timed=False) as counts:
        scores = compiled(image)[0].float()
    expected = model(image)[0].float()
    print(
        f"{image.dtype} on {', '.join(counts.devices)}: ImageNet class {scores.argmax()} "
        f"({scores.softmax(0).max():.1%}); PyTorch gives {expected.argmax()} "
        f"({expected.softmax(0).max():.1%}). Scores differ by at most "
        f"{(scores - expected).abs().max():.1g}. {counts.dispatches} dispatches, "
        f"{counts.context_switches} context switches."
    )
    if show_report:
        print(npu.torch.report(compiled, image))
    return scores.argmax() == expected.argmax()


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    portrait = get_sample_data("grace_hopper.jpg", asfileobj=False)
    parser.add_argument("photograph", nargs="?", default=portrait)
    parser.add_argument("--device")
    parser.add_argument("--report", action="store_true", help="show where each node ran")
    arguments = parser.parse_args()

    weights = load_file(hf_hub_download(REPOSITORY, "model.safetensors"))
    image = read_photograph(arguments.photograph)
    agreed = [
        classify(weights, image.to(dtype), arguments.device, arguments.report)
        for dtype in (torch.float32, torch.bfloat16)
    ]
    if not all(agreed):
        sys.exit("The array's top class is not PyTorch's.")


if __name__ == "__main__":
    main()
