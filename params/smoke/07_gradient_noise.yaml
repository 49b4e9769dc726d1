# A test of the code: every figure of the notebook, on models too small to learn.
#   papercore run 07 --profile smoke
# 2 problems, with 20 batches each.
profile: smoke
figures: []
outputs: null
device: auto
source: ours

seeds: [0]
problems: [digits, pydoc]
by_problem:
  - {problem: digits, n_train: 40, n_valid: 10}
  - {problem: pydoc, d_model: 8, d_mlp: 8, n_layers: 1, seq_len: 8, n_train: 330, n_valid: 40}
noise_epochs: [0, 1]

model: null
n_train: null
n_valid: null
vocab_size: null
seq_len: null
d_model: null
d_mlp: null
n_layers: null
n_heads: null
dropout: null
batch_size: 2
optimizer: null
lr: null
momentum: null

bins: 10
