# A test of the code: every figure of the notebook, on models too small to learn.
#   papercore run 10 --profile smoke
# It uses the grids of 05.
profile: smoke
figures: []
outputs: null
device: auto
source: ours

seeds: [153476998]
tasks: [even_pairs, listops, missing_duplicates, parity]
variants: []

d_model: 8
d_mlp: 8
n_layers: 1
n_heads: null
activation: null
dropout: null
inv_temp: null
optimizer: null
lr: null
lr_decay: null
batch_size: null
epochs: 2
n_train: 50
n_valid: 25
n_test: null
seq_len: 18
by_task: []
data_folder: null

directions: tensor
direction_seeds: [11111]
extent: 1.0
explorer_size: 5
explorer_examples: 25
masks: []
mask_size: 5
