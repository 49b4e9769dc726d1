# A demonstration: Figure 3c, on Even Pairs where the paper has ListOps.
#   papercore run 03
# 2 rates x 2 variants x 3 seeds = 12 runs, half of them shared with 01.
profile: quick
figures: []
outputs: null
device: auto
source: ours

seeds: [153476998, 235510766, 205084180]
task: even_pairs
variants: []

depths: []
heads: []
rates: [0.3, 0.6]
decays: []
adam_rates: []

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

masks: []
mask_size: 5
metric: null
split: null
x_axis: epoch
log_y: null
band: true
legend: true
share_axes: true
