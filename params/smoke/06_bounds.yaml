# A test of the code: every figure of the notebook, on models too small to learn.
#   papercore run 06 --profile smoke
# 4 tasks x 2 variants x 1 seed, on 25 examples.
profile: smoke
figures: []
outputs: null
device: auto
source: ours

seeds: [153476998]
tasks: [even_pairs, listops, missing_duplicates, parity]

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

checkpoint: last
n_examples: 25
mask_size: 5
