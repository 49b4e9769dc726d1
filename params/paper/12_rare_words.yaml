# Our own question, so no paper sets its size. The transformer is that of `laptop` in 08, on less text.
#   papercore run 12 --profile paper
# 4 methods x 3 sizes: each has a grid on the tuning seed, then 5 seeds at its best.
base: paper
profile: paper
device: cuda
tuning_seed: 11
problems: [ptb]
vocabularies: [125, 500, 2000]
steps: 200
tried:
  gd+m: [10, 32, 100, 320, 1000]
  adam: [0.1, 0.32, 1.0, 3.2, 10]
  sign+m: [0.001, 0.0032, 0.01, 0.032, 0.1]
  gd+m, equal weights: [100, 320, 1000, 3200, 10000, 32000, 100000]
chosen: {}
by_problem:
  - {problem: ptb, n_train: 4224, n_valid: 2000, vocab_size: 1000, d_model: 32, d_head: 16, d_mlp: 64, n_heads: 2, n_layers: 2, seq_len: 32}
stages:
  - problem: ptb
    stage: no-dropout
    batch_size: 128
    epochs: 100
    eval_interval: 20
    rates: {sgd+m: [0.56], adam+m: [0.018]}
