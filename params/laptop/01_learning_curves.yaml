# Evidence on a CPU: the three compact panels of Figure 1, with the paper's rates and dropout.
#   papercore run 01 --profile laptop
# (4 + 6 + 6 variants) x 3 seeds = 48 runs.
# Even Pairs has the paper's model and data. The other two tasks are scaled down: ListOps until
# full attention fitted its training set on seed 11.
profile: laptop
figures: []
outputs: null
device: auto
source: ours

seeds: [153476998, 235510766, 205084180]
tasks: [even_pairs, missing_duplicates, listops]
variants: []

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
  - {task: even_pairs, epochs: 60, global_tokens: 0}
  - {task: missing_duplicates, d_model: 32, d_mlp: 32, n_train: 2000, n_layers: 2, seq_len: 20, epochs: 150}
  - {task: listops, d_model: 32, d_mlp: 32, n_train: 300, n_valid: 300, n_layers: 3, seq_len: 30, epochs: 150}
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
