# Evidence on a CPU: the three compact panels of Figure 1, with the paper's rates and dropout.
#   papercore run 01 --profile laptop
# 3 tasks x 6 variants x 3 seeds = 54 runs; an estimated 95 minutes on 2 cores.
# Even Pairs has the paper's model and data. The other two tasks are scaled down.
profile: laptop
tasks: [even_pairs, missing_duplicates, listops]
task_defaults:
  - {task: even_pairs, epochs: 60}
  - {task: missing_duplicates, d_model: 32, d_mlp: 32, n_layers: 2, seq_len: 20, n_train: 2000, epochs: 150}
  - {task: listops, d_model: 32, d_mlp: 32, n_layers: 3, seq_len: 60, n_train: 2000, epochs: 60}

d_model: null
d_mlp: null
n_layers: null
dropout: null
lr: null
epochs: null
n_train: null
n_valid: null
seq_len: null
