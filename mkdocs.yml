site_name: ragged
site_description: A NumPy-like ragged array with its own CUDA and CPU kernels
use_directory_urls: false  # So that the site opens from the disk.
exclude_docs: tools/

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: readthedocs
  highlightjs: false  # It would be fetched from another site; Pygments colours the code instead.
  navigation_depth: 2
extra_css: [style.css]

markdown_extensions:
  - pymdownx.highlight: {noclasses: true}
  - pymdownx.superfences
  - toc: {permalink: true}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            extensions: [docs/tools/public_api.py]
            docstring_style: numpy  # public_api.py parses them, and sets the options.
            docstring_section_style: list
            filters: ["!^_"]
            members_order: alphabetical
            show_object_full_path: true
            group_by_category: false
            merge_init_into_class: true
            separate_signature: true
            line_length: 84
            show_root_toc_entry: false
            show_source: false

nav:
  - Guide:
      - index.md
      - guide/data-model.md
      - guide/arrays.md
      - guide/indexing.md
      - guide/numpy.md
      - guide/operations.md
      - guide/time-series.md
      - guide/attention.md
      - guide/language-models.md
      - guide/gradients.md
      - guide/own-kernels.md
      - guide/devices.md
      - guide/storage.md
      - guide/scaling-out.md
      - guide/pytorch.md
      - guide/jax.md
      - guide/compiling.md
      - guide/arrow.md
      - guide/migrating.md
      - guide/demo.md
      - guide/training.md
  - Reference:
      - Classes: reference/classes.md
      - Functions: reference/functions.md
      - ragged.linalg: reference/linalg.md
      - ragged.nn: reference/nn.md
      - ragged.backward: reference/backward.md
      - ragged.interop: reference/interop.md
      - ragged.interop.dask: reference/dask.md
      - ragged.interop.transformers: reference/transformers.md
      - reference/glossary.md
      - reference/limits.md
      - reference/performance.md
      - reference/hardware.md
  - Internals:
      - internals/architecture.md
      - internals/adding-an-operation.md
      - internals/cpu-kernels.md
      - internals/cuda-kernels.md
      - internals/cuda-attention.md
      - internals/cuda-hopper.md
      - internals/simulator.md
      - internals/gpu-counts.md
      - internals/gpu-check.md
