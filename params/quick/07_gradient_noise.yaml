# A demonstration: noise on the embedded digits and text, at the start and after an epoch.
#   papercore run 07
# 2 problems x 3 seeds, and one short training run for each problem. Chosen on seeds 11-14.
profile: quick
figures: []
outputs: null
device: auto
source: ours

seeds: [0, 1, 2]
problems: [digits, pydoc]
by_problem:
  - {problem: digits, batch_size: 10}
  - {problem: pydoc, d_model: 32, d_mlp: 32, n_layers: 1, n_valid: 500, batch_size: 2}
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
batch_size: null
optimizer: adam
lr: null
momentum: null

bins: 50
