# The paper's settings: Figure 3. It needs a GPU, and its cost is unmeasured.
#   papercore run 03 --profile paper
# 20 panels x 2 variants x 10 seeds: 320 ListOps runs besides those of 01.
profile: paper
figures: []
outputs: null
device: cuda
source: ours

seeds:
  - 153476998
  - 235510766
  - 205084180
  - 129959864
  - 149896109
  - 140439608
  - 145017219
  - 162518970
  - 245293503
  - 152674004
task: listops
variants: []

depths: [6, 10, 15, 22]
heads: [1, 2, 4, 8]
rates: [0.66, 1.0, 1.5, 2.25]
decays: [0.9, 0.99, 0.999, 0.9999]
adam_rates: [0.00001, 0.0001, 0.001, 0.01]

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

masks: []
mask_size: 5
metric: null
split: null
x_axis: epoch
log_y: null
band: true
legend: true
share_axes: true
