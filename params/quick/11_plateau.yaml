# A demonstration: the first figure and its two claims, on the small model of 01.
#   papercore run 11
# 6 runs of a second or two, and 6 of those of 01.
base: paper
profile: quick
device: auto
seeds: [153476998, 235510766, 205084180]
d_model: 32
d_mlp: 32
n_layers: 3
dropout: 0.0
lr: 0.3
epochs: 45
n_train: 1000
n_valid: 500
seq_len: 15
chosen:  # the fastest of a grid on seed 11
  tuned: {full: {lr: 0.2, inv_temp: 16}, topk: {lr: 0.2, inv_temp: 32}}
experiments:
  paper: {}
  tuned: {steps_per_epoch: 5, epochs: 40, lr_decay: 0.999, stop_at_acc: 0.95}
  sweep: {steps_per_epoch: 20, epochs: 15, lr: 0.2, stop_at_acc: 0.95}
  short: {steps_per_epoch: 20, epochs: 15, lr: 0.2, stop_at_acc: 0.95}
  duplicates: {seq_len: 10, n_layers: 2, lr: 0.4, epochs: 60}
  sharper_duplicates: {seq_len: 10, n_layers: 2, lr: 0.4, epochs: 60, stop_at_acc: 0.95}
  lengths: {n_layers: 2, n_train: 500, n_valid: 100, epochs: 25, stop_at_acc: 0.99}
lengths: [5, 10]
pattern_length: 10
on_request:
  [temperatures, causes, frozen-keys-suffice, sharpness-needs-the-input, second-task,
   sharper-learns-faster/missing_duplicates, topk-beats-sharper/missing_duplicates,
   sharper-in-the-middle, sharper-learns-faster/middle_pair,
   plateau-ends, plateau-length, plateau-pattern, plateau-grows-with-length]
