# The paper's settings: Figures 21 and 22, and Table 6. It needs a GPU, and its cost is unmeasured.
#   papercore run 06 --profile paper
# The table uses the paper's seed, 140439608; the verdict adds two more.
profile: paper
figures: []
outputs: null
device: cuda
source: ours

seeds: [140439608, 153476998, 235510766]
tasks: [even_pairs, listops, missing_duplicates, parity]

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

checkpoint: last
n_examples: 1000
mask_size: 5
