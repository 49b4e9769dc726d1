# Evidence on a CPU: Figures 3a and 3c on the short ListOps of 01, and our controls on a half-size Even Pairs.
#   papercore run 03 --profile laptop
# 6 recipes x 2 variants x 3 seeds = 36 runs, of which 01 has 6. The controls: 44 runs to tune, and 7 x 10 seeds.
base: paper
profile: laptop
device: auto
seeds: [153476998, 235510766, 205084180]
depths: [2, 3, 6]
heads: []
decays: []
adam_rates: []
by_task:
  - {task: even_pairs, d_model: 32, d_mlp: 32, n_layers: 3, dropout: 0.0, lr: 0.3, epochs: 45, n_train: 1000, n_valid: 500, seq_len: 15}
  - {task: missing_duplicates, d_model: 32, d_mlp: 32, n_train: 2000, n_layers: 2, seq_len: 20, epochs: 150}
  - {task: listops, d_model: 32, d_mlp: 32, n_train: 300, n_valid: 300, n_layers: 3, seq_len: 30, epochs: 150}
control_seeds:
  [153476998, 235510766, 205084180, 129959864, 149896109, 140439608, 145017219, 162518970, 245293503, 152674004]
tried:
  full: {lr: [0.1, 0.2, 0.3, 0.5, 1.0]}
  top-5: {lr: [0.1, 0.2, 0.3, 0.5, 1.0]}
  random-5: {lr: [0.1, 0.2, 0.3, 0.5, 1.0]}
  bottom-5: {lr: [0.1, 0.2, 0.3, 0.5, 1.0]}
  sharper: {lr: [0.1, 0.2, 0.3, 0.5], inv_temp: [2, 3, 5, 8]}
  full with adam: {lr: [0.0003, 0.001, 0.003, 0.01]}
  top-5 with adam: {lr: [0.0003, 0.001, 0.003, 0.01]}
chosen:  # the fastest of `tried` on seed 11
  full: {lr: 0.5}
  top-5: {lr: 0.3}
  random-5: {lr: 1.0}
  bottom-5: {lr: 0.1}
  sharper: {lr: 0.2, inv_temp: 8}
  full with adam: {lr: 0.003}
  top-5 with adam: {lr: 0.003}
