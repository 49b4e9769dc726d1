# A demonstration: Figures 21 and 22, Table 6 for one task, and a claim.
#   papercore run 06
# It measures the models of 05.
base: paper
profile: quick
device: auto
seeds: [153476998, 235510766, 205084180]
tasks: [even_pairs]
headlines: [bounds-hold/even_pairs]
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
