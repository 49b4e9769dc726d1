# conda env create -f environment.yml && conda activate papercore && ./run_all.sh doctor
# The last command installs papercore, with the build of PyTorch that fits this machine.
name: papercore
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - pip
