# A demonstration: Figure 1b on a small model, and both claims.
#   papercore run 01
# 6 variants x 3 seeds = 18 runs. The recipe was tuned on seeds 1-8.
profile: quick
figures: []
outputs: null
device: auto
source: ours

seeds: [153476998, 235510766, 205084180]
tasks: [even_pairs]
variants: []

d_model: 32
d_mlp: 32
n_layers: 3
n_heads: null
activation: null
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
masks: []
mask_size: 5
metric: null
split: null
x_axis: epoch
log_y: null
band: true
legend: true
share_axes: true
