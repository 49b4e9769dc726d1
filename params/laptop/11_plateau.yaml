# Evidence on a CPU: why top-5 wins, with the paper's model, data and dropout.
#   papercore run 11 --profile laptop
# About two hours on one core, besides the runs of 01. `paper` measures more often.
base: paper
profile: laptop
device: auto
experiments:
  paper: {epochs: 60, keep_epochs: [3, 5, 6, 12, 24, 36, 40, 44, 48, 52, 56], keep_at_loss: 0.0001}  # the runs of 01
  # At most 400, 4,000 and 2,000 updates. The decay over one pass is the paper's.
  tuned: {steps_per_epoch: 20, epochs: 20, lr_decay: 0.99995, n_valid: 500, stop_at_acc: 0.95}
  sweep: {steps_per_epoch: 100, epochs: 40, lr_decay: 0.99975, n_valid: 500, stop_at_acc: 0.95}
  short: {steps_per_epoch: 100, epochs: 20, lr_decay: 0.99975, n_valid: 500, stop_at_acc: 0.95}
  duplicates: {n_seeds: 5}  # the runs of 01
  sharper_duplicates: {n_seeds: 5, epochs: 90, n_valid: 500, stop_at_acc: 0.95}
  lengths: {n_seeds: 5, d_model: 32, d_mlp: 32, n_layers: 3, dropout: 0.0, n_train: 1000, n_valid: 500, epochs: 60, stop_at_acc: 0.99}
