# Our own questions, on the paper's model, data and ten seeds. It needs a GPU, and its cost is unmeasured.
#   papercore run 11 --profile paper
base: paper
profile: paper
device: cuda
sharp: 16
inv_temps: [2, 4, 8, 16, 32, 64]
tried:
  tuned: {lr: [0.033, 0.1, 0.3], inv_temp: [4, 8, 16, 32, 64]}
  sharper_duplicates: {inv_temp: [2, 4, 8, 16]}
chosen: {}
experiments:
  paper: {}  # the runs of 01
  # These three are measured every 20 updates, for at most 4,000, 4,000 and 2,000.
  # The decay over one pass is the paper's.
  tuned: {steps_per_epoch: 20, epochs: 200, lr_decay: 0.99995, n_valid: 500, stop_at_acc: 0.95}
  sweep: {steps_per_epoch: 20, epochs: 200, lr_decay: 0.99995, n_valid: 500, stop_at_acc: 0.95}
  short: {steps_per_epoch: 20, epochs: 100, lr_decay: 0.99995, n_valid: 500, stop_at_acc: 0.95}
  duplicates: {n_seeds: 5}  # the runs of 01
  sharper_duplicates: {n_seeds: 5, n_valid: 500, stop_at_acc: 0.95}
  lengths: {d_model: 32, d_mlp: 32, n_layers: 3, dropout: 0.0, n_train: 1000, n_valid: 500, epochs: 200, stop_at_acc: 0.99}
lengths: [10, 20, 40]
rates: {sgd: 0.3, adam: 0.003}
pattern_length: 20
on_request: []
