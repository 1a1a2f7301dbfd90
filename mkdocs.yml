site_name: leastwise
validation:
  omitted_files: warn
  anchors: warn
theme:
  font: false
markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            docstring_options: { warn_unknown_params: false, warn_missing_types: false }
            docstring_section_style: list
            filters: ["!^_", "!^(along|at|factors|follows_rows|follows_spacing|form|limits|placed|selects|number|count|setting|products|ranged|start_for|weights)$"]
            members_order: alphabetical
            show_bases: false
            show_source: false
            merge_init_into_class: true
nav:
  - index.md
  - tutorial.md
  - Using it:
      - fitting.md
      - formulas.md
      - files.md
      - smooth.md
      - unknowns.md
      - penalties.md
      - choosing.md
      - sparse.md
      - losses.md
      - sgd.md
      - uncertainty.md
      - tests.md
      - absorbing.md
      - many.md
      - large-data.md
      - gpu.md
      - sharing.md
      - scikit-learn.md
  - command-line.md
  - reference.md
  - moving.md
  - accuracy.md
  - benchmarks.md
  - architecture.md
  - literature.md
