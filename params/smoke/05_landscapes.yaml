# A test of the code: every figure of the notebook, on models too small to learn.
#   papercore run 05 --profile smoke
# Grids of 5 x 5 on 25 examples.
profile: smoke
figures: []
outputs: null
device: auto
source: ours

seeds: [153476998]
tasks: [even_pairs, listops, missing_duplicates, parity]
activations: [relu, gelu]
variants: []

d_model: 8
d_mlp: 8
n_layers: 1
n_heads: null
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

checkpoint: last
grid_size: 5
n_examples: 25
directions: tensor
direction_seeds: [11111]
extent: 1.0
explorer_size: 5
explorer_examples: 25

masks: []
mask_size: 5
contour_levels: 10
shared_scale: false
percentiles: [50, 75, 95, 99]
radius: 0.7
