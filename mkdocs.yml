site_name: npu-ops
site_dir: build/site
# The site can then be read from disk, with no server.
use_directory_urls: false
theme:
  name: readthedocs
  # It would be fetched from another site.
  highlightjs: false

nav:
  - Tutorial: index.md
  - Running a model:
      - pytorch.md
      - onnx.md
      - transformers.md
      - quantisation.md
  - Operators:
      - calling.md
      - gemm.md
      - convolution.md
      - pooling.md
      - scatter.md
      - dropout.md
  - Using an NPU:
      - hardware.md
      - building.md
      - export.md
  - Reference:
      - reference.md
      - limits.md
      - benchmarks.md
      - cost-model.md
  - Working on npu-ops:
      - architecture.md
      - designs.md
      - adding-an-operator.md
      - simulator.md
      - aie-api-model.md
      - verification.md

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.superfences

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_section_style: list
            docstring_options: {warn_missing_types: false}
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
