# The paper's settings: Figures 2 and 13-18. It needs a GPU, and its cost is unmeasured.
#   papercore run 02 --profile paper
# (8 tasks with GELU + 4 with Mish) x 15 variants x 10 seeds = 1,800 runs.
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
