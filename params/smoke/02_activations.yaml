# A test of the code: each kind of figure, on models too small to learn.
#   papercore run 02 --profile smoke
# 15 variants x 1 seed = 15 runs of 4 steps.
base: paper
profile: smoke
device: auto
seeds: [153476998]
tasks: [even_pairs]
activations: [gelu]
d_model: 8
d_mlp: 8
n_layers: 1
epochs: 2
n_train: 50
n_valid: 25
seq_len: 18
