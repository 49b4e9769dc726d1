# Evidence on a CPU: Figures 3a and 3c, on the short ListOps of 01.
#   papercore run 03 --profile laptop
# 6 recipes x 2 variants x 3 seeds = 36 runs, of which 01 has 6.
base: paper
profile: laptop
device: auto
seeds: [153476998, 235510766, 205084180]
depths: [2, 3, 6]
heads: []
decays: []
adam_rates: []
by_task:
  - {task: even_pairs, epochs: 60}
  - {task: missing_duplicates, d_model: 32, d_mlp: 32, n_train: 2000, n_layers: 2, seq_len: 20, epochs: 150}
  - {task: listops, d_model: 32, d_mlp: 32, n_train: 300, n_valid: 300, n_layers: 3, seq_len: 30, epochs: 150}
