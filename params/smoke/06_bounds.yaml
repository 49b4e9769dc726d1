# A test of the code: each kind of figure, on models too small to learn.
#   papercore run 06 --profile smoke
# 2 tasks x 2 variants x 1 seed, on 25 examples.
base: paper
profile: smoke
device: auto
seeds: [153476998]
tasks: [even_pairs, listops]
d_model: 8
d_mlp: 8
n_layers: 1
epochs: 2
n_train: 50
n_valid: 25
seq_len: 18
n_examples: 25
