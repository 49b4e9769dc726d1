# The paper's models at 41 x 41, on a part of the training set. It needs a GPU, and its cost is unmeasured.
#   papercore run 10 --profile paper
# It uses the grids of 05.
profile: paper
figures: []
outputs: null
device: cuda
source: ours

seeds: [140439608, 153476998, 235510766]
tasks: [even_pairs, listops, missing_duplicates, parity]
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
by_task: []
data_folder: null

directions: tensor
direction_seeds: [11111]
extent: 1.0
explorer_size: 41
explorer_examples: 500
masks: []
mask_size: 5
