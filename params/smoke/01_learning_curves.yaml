# A test of the code: every figure of the notebook, on models too small to learn.
#   papercore run 01 --profile smoke
# 8 tasks x 15 variants x 1 seed = 120 runs of 4 steps.
profile: smoke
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
layouts: [compact, extended]

d_model: 8
d_mlp: 8
n_layers: 1
dropout: null
lr: null
epochs: 2
n_train: 50
n_valid: 25
seq_len: 18
