# From the checkout: conda env create -f environment.yml && conda activate papercore
name: papercore
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - pip
  - pip:
      - --constraint constraints.txt
      - --editable .
