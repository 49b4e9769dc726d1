# A test of the code: every figure of the notebook, on models too small to learn.
#   papercore run 03 --profile smoke
# 5 figures x 2 values x 2 variants x 1 seed.
profile: smoke
figures: []
outputs: null
device: auto
source: ours

seeds: [153476998]
task: listops
variants: []

depths: [1, 2]
heads: [1, 2]
rates: [0.66, 1.0]
decays: [0.9, 0.99]
adam_rates: [0.001, 0.01]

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

masks: []
mask_size: 5
metric: null
split: null
x_axis: epoch
log_y: null
band: true
legend: true
share_axes: true
