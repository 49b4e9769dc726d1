# The paper's settings: Figures 5 and 23-27. It needs a GPU, and its cost is unmeasured.
#   papercore run 05 --profile paper
# The figures use the paper's seed, 140439608; the verdict adds two more.
profile: paper
figures: []
outputs: null
device: cuda
source: ours

seeds: [140439608, 153476998, 235510766]
tasks: [even_pairs, listops, missing_duplicates, parity]
activations: [relu, gelu]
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
by_task: []
data_folder: null

checkpoint: last
grid_size: 201
n_examples: null
directions: tensor
direction_seeds: [11111]
extent: 1.0
explorer_size: 41
explorer_examples: 500

masks: []
mask_size: 5
contour_levels: 100
shared_scale: false
percentiles: [50, 75, 95, 99]
radius: 0.7
