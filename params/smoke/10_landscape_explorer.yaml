# A test of the code: every figure of the notebook, on models too small to learn.
#   papercore run 10 --profile smoke
# It uses the grids of 05.
base: paper
profile: smoke
device: auto
seeds: [153476998]
tasks: [even_pairs]
d_model: 8
d_mlp: 8
n_layers: 1
epochs: 2
n_train: 50
n_valid: 25
seq_len: 18
explorer_size: 5
explorer_examples: 25
curvature_size: 3
