# A demonstration: Figure 3c, on Even Pairs where the paper has ListOps, and our controls.
#   papercore run 03
# 2 rates x 2 variants x 1 seed, half of them shared with 01; and 6 controls x 3 seeds.
base: paper
profile: quick
device: auto
seeds: [153476998]
control_seeds: [153476998, 235510766, 205084180]  # an empty list gives the controls `seeds`
task: even_pairs
depths: []
heads: []
rates: [0.3, 0.6]
decays: []
adam_rates: []
d_model: 32
d_mlp: 32
n_layers: 3
dropout: 0.0
lr: 0.3
epochs: 45
n_train: 1000
n_valid: 500
seq_len: 15
by_task: [{task: missing_duplicates, seq_len: 10, n_layers: 2, lr: 0.4, epochs: 60}]
sharper: {steps_per_epoch: 5, epochs: 40, lr_decay: 0.999}  # they learn within two passes
chosen:  # the fastest of a grid on seed 11
  full: {lr: 0.5}
  top-5: {lr: 0.3}
  random-5: {lr: 1.0}
  sharper: {lr: 0.2, inv_temp: 16}
  sharper top-5: {lr: 0.2, inv_temp: 32}
  full with adam: {lr: 0.003}
  top-5 with adam: {lr: 0.003}
