# A test of the code: every figure of the notebook, on models too small to learn.
#   papercore run 08 --profile smoke
# One step size for each method, and one that diverges.
profile: smoke
figures: []
outputs: null
device: auto
source: ours

seeds: [0]
problems: [digits, pydoc]
families:
  - small-batch
  - step-size
  - held-out
  - batch-sweep
  - loss-by-batch
  - full-batch
  - full-step-size
  - sign
  - no-dropout
by_problem:
  - problem: digits
    n_train: 20
    n_valid: 10
    rates:
      sgd: [0.1]
      sgd+m: [0.1, 1e+30]
      adam: [0.01]
      adam+m: [0.01]
      sign_descent+m: [0.001]
  - problem: pydoc
    n_train: 180
    n_valid: 40
    d_model: 8
    d_mlp: 8
    n_layers: 1
    seq_len: 8
    rates:
      sgd: [0.1]
      sgd+m: [0.1, 1e+30]
      adam: [0.01]
      adam+m: [0.01]
      sign_descent+m: [0.001]
variants: []

stages:
  - {problem: digits, stage: small, batch_size: 5, epochs: 2}
  - {problem: digits, stage: full, batch_size: 20, epochs: 2}
  - {problem: pydoc, stage: small, batch_size: 2, epochs: 2}
  - {problem: pydoc, stage: sweep, batch_size: 5, epochs: 2}
  - {problem: pydoc, stage: full, batch_size: 10, epochs: 2}
  - problem: pydoc
    stage: no-dropout
    batch_size: 10
    epochs: 2
    methods: [sgd+m, adam+m, sign_descent+m]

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
epochs: null
eval_interval: null

methods: []
x_axis: epoch
log_y: true
band: true
legend: true
