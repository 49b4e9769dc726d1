# Evidence on a CPU: Figures 3a and 3c, on the short ListOps of 01.
#   papercore run 03 --profile laptop
# 6 recipes x 2 variants x 3 seeds = 36 runs, of which 01 has 6.
profile: laptop
figures: []
outputs: null
device: auto
source: ours

seeds: [153476998, 235510766, 205084180]
task: listops
variants: []

depths: [2, 3, 6]
heads: []
rates: [0.66, 1.0, 1.5, 2.25]
decays: []
adam_rates: []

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

masks: []
mask_size: 5
metric: null
split: null
x_axis: epoch
log_y: null
band: true
legend: true
share_axes: true
