# A test of the code: every figure of the notebook, on models too small to learn.
#   papercore run 07 --profile smoke
# 2 problems, with 20 batches each.
base: paper
profile: smoke
device: auto
seeds: [0]
problems: [digits, pydoc]
by_problem:
  - {problem: digits, n_train: 40, n_valid: 10}
  - {problem: pydoc, d_model: 8, d_mlp: 8, n_layers: 1, seq_len: 8, n_train: 330, n_valid: 40}
noise_epochs: [0, 1]
batch_size: 2
bins: 10
