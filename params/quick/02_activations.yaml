# A demonstration: Figure 2b, for full and top-5 attention.
#   papercore run 02
# 2 variants x 3 seeds = 6 runs, with the recipe of 01.
profile: quick
figures: []
outputs: null
device: auto
source: ours

seeds: [153476998, 235510766, 205084180]
tasks: [even_pairs]
activations: [gelu]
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

layouts: [compact]
masks: [full, topk]
mask_size: 5
metric: null
split: null
x_axis: epoch
log_y: null
band: true
legend: true
share_axes: true
