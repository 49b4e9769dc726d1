# Evidence on a CPU: the three compact panels of Figure 1, with the paper's rates and dropout.
#   papercore run 01 --profile laptop
# 36 runs of Even Pairs, of about 10 core-minutes each, and 36 short ones.
# Even Pairs has the paper's model and data. The other two tasks are scaled down: ListOps until
# full attention fitted its training set on seed 11.
base: paper
profile: laptop
device: auto
tasks: [even_pairs, missing_duplicates, listops]
by_task:
  - task: even_pairs
    epochs: 60
    n_seeds:
      {full: 10, top-5: 10, banded-5: 3, block-5: 3, banded-5 + 1 global: 5, block-5 + 1 global: 5}
  - task: even_pairs
    masks: [full, topk]
    keep_epochs: [3, 5, 6, 12, 24, 36, 40, 44, 48, 52, 56]
    keep_at_loss: 0.0001
  - {task: missing_duplicates, n_seeds: 3, d_model: 32, d_mlp: 32, n_train: 2000, n_layers: 2, seq_len: 20, epochs: 150}
  - {task: listops, n_seeds: 3, d_model: 32, d_mlp: 32, n_train: 300, n_valid: 300, n_layers: 3, seq_len: 30, epochs: 150}
layouts: [compact]
