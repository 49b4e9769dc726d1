# The explorer, with checkpoints around the epochs where each model learns.
#   papercore run 10 --profile evidence --reuse-export
# It uses the grids of 05.
base: paper
profile: evidence
device: auto
seeds: [153476998, 235510766, 205084180, 129959864, 149896109]
tasks: [even_pairs]
by_task:
  - {task: even_pairs, epochs: 60}
  - task: even_pairs
    masks: [full, topk]
    keep_epochs: [3, 5, 6, 12, 24, 36, 40, 44, 48, 52, 56]
    keep_at_loss: 0.0001
explorer_examples: 50
