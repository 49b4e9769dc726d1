# Evidence on a CPU: three tasks with the paper's model, data, rates and dropout.
#   papercore run 01 --profile laptop
# 36 runs of Even Pairs, of about 10 core-minutes each, and 16 that are three or four times as long.
# `n_seeds` says how many of the paper's ten seeds each variant gets.
base: paper
profile: laptop
device: auto
tasks: [even_pairs, missing_duplicates, stack_manipulation]
by_task:
  - task: even_pairs
    epochs: 60
    n_seeds:
      {full: 10, top-5: 10, banded-5: 3, block-5: 3, banded-5 + 1 global: 5, block-5 + 1 global: 5}
  - task: even_pairs
    masks: [full, topk]
    keep_epochs: [3, 5, 6, 12, 24, 36, 40, 44, 48, 52, 56]
    keep_at_loss: 0.0001
  # 15 more runs: full attention, and the fixed masks that can join the two ends, get the paper's
  # 100 epochs.
  - task: even_pairs
    claim: fixed-masks-do-not
    epochs: 100
    stop_at_acc: 0.95
    n_seeds: {full: 5, banded-5 + 1 global: 5, block-5 + 1 global: 5}
  - {task: missing_duplicates, n_seeds: {full: 5, top-5: 5}}
  - {task: stack_manipulation, n_seeds: {full: 3, top-5: 3}}
  # Only if asked for. The paper's ListOps takes 25 core-hours a run, and this one is memorised.
  - {task: listops, n_seeds: 3, d_model: 32, d_mlp: 32, n_train: 300, n_valid: 300, n_layers: 3, seq_len: 30, epochs: 150}
band: false  # a line for each seed, since some never learn
layouts: [compact]  # with these variants, the extended figures would only repeat the others
