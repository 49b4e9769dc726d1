# Evidence on a CPU: GELU and Mish, on the short ListOps of 01.
#   papercore run 02 --profile laptop
# 2 activations x 4 variants x 3 seeds = 24 runs.
base: paper
profile: laptop
device: auto
seeds: [153476998, 235510766, 205084180]
tasks: [listops]
by_task:
  - {task: even_pairs, epochs: 60}
  - {task: missing_duplicates, d_model: 32, d_mlp: 32, n_train: 2000, n_layers: 2, seq_len: 20, epochs: 150}
  - {task: listops, d_model: 32, d_mlp: 32, n_train: 300, n_valid: 300, n_layers: 3, seq_len: 30, epochs: 150, global_tokens: 0}
layouts: [compact]
