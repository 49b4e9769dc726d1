# A test of the code, on models too small to learn.
#   papercore run 00 --profile smoke
# 2 runs of 4 steps.
base: paper
profile: smoke
seeds: [153476998]
d_model: 8
d_mlp: 8
n_layers: 1
epochs: 2
n_train: 50
n_valid: 25
seq_len: 18
