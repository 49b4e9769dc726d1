# A demonstration: two tasks, two random planes and the principal one, at 21 x 21.
#   papercore run 10
# It uses the grids of 05.
profile: quick
figures: []
outputs: null
device: auto
source: ours

seeds: [153476998, 235510766, 205084180]
tasks: [even_pairs, missing_duplicates]
variants: []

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

directions: tensor
direction_seeds: [11111, 22222]
extent: 1.0
explorer_size: 21
explorer_examples: 25
masks: []
mask_size: 5
