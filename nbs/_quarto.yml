project:
  type: website

format:
  html:
    theme: cosmo
    toc: true
    toc-depth: 3
    tbl-colwidths: false
    code-overflow: wrap
    include-in-header:
      text: "<style>.cell-output img, .cell-output svg { max-width: 100%; height: auto; }</style>"

website:
  title: fastembed_rf
  description: Entity embeddings and a fast, inspectable random forest
  search: true
  sidebar:
    style: docked
    contents:
      - index.ipynb
      - 11_fastai.ipynb
      - 01_bulldozers.ipynb
      - 02_your_table.ipynb
      - 10_forecasting.ipynb
      - 12_pricing.ipynb
      - 03_command_line.ipynb
      - 04_encoder.ipynb
      - 05_understanding.ipynb
      - 06_how_it_works.ipynb
      - 07_serving.ipynb
      - 08_benchmarks.ipynb
      - 09_api.ipynb

metadata-files: [nbdev.yml]
