# A test of the code: every figure of the notebook, on models too small to learn.
#   papercore run 01 --profile smoke
# 8 tasks x 15 variants x 1 seed = 120 runs of 4 steps.
base: paper
profile: smoke
device: auto
seeds: [153476998]
d_model: 8
d_mlp: 8
n_layers: 1
epochs: 2
n_train: 50
n_valid: 25
seq_len: 18
