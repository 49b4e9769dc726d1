# The bounds for the three tasks of 01, at the paper's size.
#   papercore run 06 --profile evidence --reuse-export
# It measures the models of 01, in seconds.
base: paper
profile: evidence
device: auto
seeds:
  [153476998, 235510766, 205084180, 129959864, 149896109, 140439608, 145017219, 162518970, 245293503, 152674004]
tasks: [even_pairs, missing_duplicates, stack_manipulation]
by_task:
  - {task: even_pairs, epochs: 60}
  - task: even_pairs
    masks: [full, topk]
    keep_epochs: [3, 5, 6, 12, 24, 36, 40, 44, 48, 52, 56]
    keep_at_loss: 0.0001
  - {task: missing_duplicates, n_seeds: {full: 3, top-5: 3}}
  - {task: stack_manipulation, n_seeds: {full: 3, top-5: 3}}
n_examples: 300
headlines: [bounds-hold/even_pairs]
