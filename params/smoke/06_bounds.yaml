# A test of the code: every figure of the notebook, on models too small to learn.
#   papercore run 06 --profile smoke
# 4 tasks x 2 variants x 1 seed, on 25 examples.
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
n_examples: 25
