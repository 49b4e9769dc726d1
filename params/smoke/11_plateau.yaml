# A test of the code: every figure of the notebook, on models too small to learn.
#   papercore run 11 --profile smoke
base: paper
profile: smoke
device: auto
seeds: [153476998]
d_model: 8
d_mlp: 8
n_layers: 1
epochs: 2
n_train: 50
n_valid: 25
seq_len: 18
sharp: 2
inv_temps: [2]
tried: {tuned: {lr: [0.1], inv_temp: [2, 3]}, sharper_duplicates: {inv_temp: [2, 3]}}
chosen:
  tuned: {topk: {lr: 0.1, inv_temp: 2}}
  sharper_duplicates: {full: {inv_temp: 2}, topk: {inv_temp: 2}}
experiments: {paper: {}, tuned: {}, sweep: {}, short: {}, duplicates: {}, sharper_duplicates: {}, lengths: {}}
lengths: [5, 10]
rates: {sgd: 0.3}
pattern_length: 5
