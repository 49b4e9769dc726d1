# A demonstration: Figures 21 and 22, Table 6 for two tasks, and a claim.
#   papercore run 06
# It measures the models of 05.
profile: quick
figures: []
outputs: null
device: auto
source: ours

seeds: [153476998, 235510766, 205084180]
tasks: [even_pairs, missing_duplicates]

d_model: 32
d_mlp: 32
n_layers: 3
n_heads: null
activation: null
dropout: 0.0
inv_temp: null
optimizer: null
lr: 0.3
lr_decay: null
batch_size: null
epochs: 45
n_train: 1000
n_valid: 500
n_test: null
seq_len: 15
by_task: [{task: missing_duplicates, seq_len: 10, n_layers: 2, lr: 0.4, epochs: 60}]
data_folder: null

checkpoint: last
n_examples: 1000
mask_size: 5
