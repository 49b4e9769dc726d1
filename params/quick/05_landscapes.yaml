# A demonstration: Figures 5, 23, 24 and 27 for two tasks, the explorer's grids, and a claim.
#   papercore run 05
# 2 tasks x 2 variants x (3 seeds + 2 planes x 8 checkpoints + 1 principal plane) = 80 grids.
profile: quick
figures: []
outputs: null
device: auto
source: ours

seeds: [153476998, 235510766, 205084180]
tasks: [even_pairs, missing_duplicates]
activations: [relu]
variants: []

d_model: 32
d_mlp: 32
n_layers: 3
n_heads: null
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
grid_size: 21
n_examples: 100
directions: tensor
direction_seeds: [11111, 22222]
extent: 1.0
explorer_size: 21
explorer_examples: 25

masks: []
mask_size: 5
contour_levels: 100
shared_scale: false
percentiles: [50, 75, 95, 99]
radius: 0.7
