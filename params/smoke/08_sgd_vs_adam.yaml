# A test of the code: every figure of the notebook, on models too small to learn.
#   papercore run 08 --profile smoke
# One step size for each method, and one that diverges.
base: paper
profile: smoke
device: auto
seeds: [0]
problems: [digits, pydoc]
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
stages:
  - {problem: digits, stage: small, batch_size: 5, epochs: 2, chosen: {sgd+m: 0.1}}
  - {problem: digits, stage: full, batch_size: 20, epochs: 2, chosen: {sgd+m: 0.1}}
  - {problem: pydoc, stage: small, batch_size: 2, epochs: 2, chosen: {sgd+m: 0.1}}
  - {problem: pydoc, stage: sweep, batch_size: 4, max_steps: 4, eval_interval: 2, chosen: {sgd+m: 0.1}}
  - {problem: pydoc, stage: sweep, batch_size: 5, max_steps: 4, eval_interval: 2, chosen: {sgd+m: 0.1}}
  - {problem: pydoc, stage: full, batch_size: 10, epochs: 2, chosen: {sgd+m: 0.1}}
  - problem: pydoc
    stage: no-dropout
    batch_size: 10
    epochs: 2
    methods: [sgd+m, adam+m, sign_descent+m]
    chosen: {sgd+m: 0.1}
sweep_methods: [sgd+m, adam+m]
