# Evidence on a CPU: GELU and Mish, on the short ListOps of 01.
#   papercore run 02 --profile laptop
# 2 activations x 4 variants x 3 seeds = 24 runs.
profile: laptop
figures: []
outputs: null
device: auto
source: ours

seeds: [153476998, 235510766, 205084180]
tasks: [listops]
activations: [gelu, mish]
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
by_task:
  - {task: even_pairs, epochs: 60}
  - {task: missing_duplicates, d_model: 32, d_mlp: 32, n_train: 2000, n_layers: 2, seq_len: 20, epochs: 150}
  - {task: listops, d_model: 32, d_mlp: 32, n_train: 300, n_valid: 300, n_layers: 3, seq_len: 30, epochs: 150, global_tokens: 0}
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
