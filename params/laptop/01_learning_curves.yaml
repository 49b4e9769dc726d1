# Evidence on a CPU: the three compact panels of Figure 1, with the paper's rates and dropout.
#   papercore run 01 --profile laptop
# (4 + 6 + 6 variants) x 3 seeds = 48 runs.
# Even Pairs has the paper's model and data. The other two tasks are scaled down: ListOps until
# full attention fitted its training set on seed 11.
base: paper
profile: laptop
device: auto
seeds: [153476998, 235510766, 205084180]
tasks: [even_pairs, missing_duplicates, listops]
by_task:
  - {task: even_pairs, epochs: 60, global_tokens: 0}
  - {task: missing_duplicates, d_model: 32, d_mlp: 32, n_train: 2000, n_layers: 2, seq_len: 20, epochs: 150}
  - {task: listops, d_model: 32, d_mlp: 32, n_train: 300, n_valid: 300, n_layers: 3, seq_len: 30, epochs: 150}
layouts: [compact]
