# Two tasks at 41 x 41, on a part of the training set.
#   papercore run 10 --profile laptop
# It uses the grids of 05.
profile: laptop
figures: []
outputs: null
device: auto
source: ours

seeds: [153476998, 235510766, 205084180]
tasks: [even_pairs, missing_duplicates]
variants: []

d_model: null
d_mlp: null
n_layers: null
n_heads: null
activation: null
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

directions: tensor
direction_seeds: [11111]
extent: 1.0
explorer_size: 41
explorer_examples: 50
masks: []
mask_size: 5
