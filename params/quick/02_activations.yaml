# A demonstration: Figure 2b, for full and top-5 attention.
#   papercore run 02
# 2 variants x 1 seed, with the recipe of 01.
base: paper
profile: quick
device: auto
seeds: [153476998]
tasks: [even_pairs]
activations: [gelu]
d_model: 32
d_mlp: 32
n_layers: 3
dropout: 0.0
lr: 0.3
epochs: 45
n_train: 1000
n_valid: 500
seq_len: 15
by_task: [{task: missing_duplicates, seq_len: 10, n_layers: 2, lr: 0.4, epochs: 60}]
layouts: [compact]
masks: [full, topk]
