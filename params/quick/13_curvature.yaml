# A demonstration, on 30 digits and 340 words of Python's help.
#   papercore run 13
base: paper
profile: quick
device: auto
seeds: [0, 1, 2]
problems: [pydoc, digits]
by_problem:
  - {problem: pydoc, n_train: 340, n_valid: 34, d_model: 32, d_mlp: 32, n_layers: 1, seq_len: 16}
  - {problem: digits, n_train: 30, n_valid: 10}
stages:
  - {problem: pydoc, stage: no-dropout, batch_size: 20, epochs: 120, eval_interval: 15, rates: {sgd: [0.25, 0.5, 1.0]}}
  - {problem: digits, stage: no-dropout, batch_size: 30, epochs: 120, eval_interval: 15, rates: {sgd: [0.1, 0.2, 0.4]}}
pair: {d_model: 32, d_mlp: 32, n_layers: 2, dropout: 0.0, lr: 0.3, epochs: 24, n_train: 1000, n_valid: 50, seq_len: 10, keep_at_loss: 0.01}
pair_seeds: [153476998, 235510766, 205084180]
pair_examples: 100
