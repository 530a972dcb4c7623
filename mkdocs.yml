site_name: jaxclust
theme: readthedocs
validation:
  omitted_files: warn
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_source: false
            show_bases: false
            merge_init_into_class: true
nav:
  - index.md
  - gakrem.md
  - mixtures.md
  - segmentation.md
  - series.md
  - scikit-learn.md
  - jax.md
  - scaling.md
  - command-line.md
  - limits.md
  - benchmarks.md
  - architecture.md
  - reference.md
