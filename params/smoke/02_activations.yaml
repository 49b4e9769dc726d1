# A test of the code: every figure of the notebook, on models too small to learn.
#   papercore run 02 --profile smoke
# (8 + 4) tasks x 15 variants x 1 seed = 180 runs of 4 steps.
profile: smoke
figures: []
outputs: null
device: auto
source: ours

seeds: [153476998]
tasks:
  - even_pairs
  - listops
  - missing_duplicates
  - parity
  - stack_manipulation
  - modular_arithmetic
  - solve_equation
  - cycle_navigation
activations: [gelu, mish]
variants: []

d_model: 8
d_mlp: 8
n_layers: 1
n_heads: null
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

layouts: [compact, extended]
masks: []
mask_size: 5
metric: null
split: null
x_axis: epoch
log_y: null
band: true
legend: true
share_axes: true
