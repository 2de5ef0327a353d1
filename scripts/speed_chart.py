"""Draws the README's chart: python scripts/speed_chart.py NPU1.json NPU2.json docs/speed.png

The two files come from `npu-ops bench --json`. docs/benchmarks.md has the peers' sources.
"""

import json
import sys
from pathlib import Path

from matplotlib.figure import Figure

# Each workload's label, and the best figure that others have measured on silicon.
PEERS_TOPS = {
    ("npu1", "gemm/4096-i8"): ("int8, npu1", 6.76),
    ("npu1", "gemm/4096-bf16"): ("bf16, npu1", 3.14),
    ("npu2", "gemm/4096-i8"): ("int8, npu2", 25.3),
    ("npu2", "gemm/wide-fast-packed"): ("bfp16, packed B, npu2", 16.8),
    ("npu2", "gemm/wide-fast-transposed"): ("bfp16, plain B, npu2", 15.6),
}
PEERS_MS = {
    ("npu1", "vision/resnet50-int8"): ("ResNet-50", 5.3),
    ("npu1", "vision/mobilenet-v2-int8"): ("MobileNetV2", 2.7),
    ("npu1", "vision/yolov8n-int8"): ("YOLOv8n", 6.3),
}


def draw(axes, title, peers, ours):
    labels, theirs = zip(*peers.values(), strict=True)
    series = ("npu-ops, modelled", ours, -0.2), ("best published, measured", theirs, 0.2)
    for name, figures, shift in series:
        bars = axes.barh([row + shift for row in range(len(labels))], figures, 0.4, label=name)
        axes.bar_label(bars, fmt="%.1f", padding=2)
    axes.set(title=title, yticks=range(len(labels)), yticklabels=labels, xticks=[], xmargin=0.15)
    axes.invert_yaxis()


def main():
    *results, picture = map(Path, sys.argv[1:])
    listed = (row for path in results for row in json.loads(path.read_text()))
    rows = {(row["chip"], row["workload"]): row for row in listed}
    figure = Figure((9, 3), layout="constrained")
    products, models = figure.subplots(1, 2)
    tops = [rows[key]["tops"] for key in PEERS_TOPS]
    draw(products, "Large GEMM, TOPS (more is better)", PEERS_TOPS, tops)
    times_ms = [rows[key]["numpy_to_numpy_us"] / 1000 for key in PEERS_MS]
    draw(models, "int8 on npu1, ms (less is better)", PEERS_MS, times_ms)
    figure.legend(*products.get_legend_handles_labels(), loc="outside lower center", ncols=2)
    figure.savefig(picture, dpi=100)


if __name__ == "__main__":
    main()
