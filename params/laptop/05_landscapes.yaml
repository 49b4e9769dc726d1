# Evidence on a CPU: two tasks of 01, at 41 x 41 on a part of the training set.
#   papercore run 05 --profile laptop
# 12 grids for the verdicts, and 40 through training.
profile: laptop
figures: []
outputs: null
device: auto
source: ours

seeds: [153476998, 235510766, 205084180]
tasks: [even_pairs, missing_duplicates]
activations: [relu]
variants: []

d_model: null
d_mlp: null
n_layers: null
n_heads: null
dropout: null
inv_temp: null
optimizer: null
lr: null
lr_decay: null
batch_size: null
epochs: null
n_train: null
n_valid: null
n_test: null
seq_len: null
by_task:
  - {task: even_pairs, epochs: 60}
  - {task: missing_duplicates, d_model: 32, d_mlp: 32, n_train: 2000, n_layers: 2, seq_len: 20, epochs: 150}
  - {task: listops, d_model: 32, d_mlp: 32, n_train: 300, n_valid: 300, n_layers: 3, seq_len: 30, epochs: 150}
data_folder: null

checkpoint: last
grid_size: 41
n_examples: 200
directions: tensor
direction_seeds: [11111]
extent: 1.0
explorer_size: 41
explorer_examples: 50

masks: []
mask_size: 5
contour_levels: 100
shared_scale: false
percentiles: [50, 75, 95, 99]
radius: 0.7
