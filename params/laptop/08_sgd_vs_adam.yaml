# Evidence on a CPU: the start of MNIST, and a narrow Transformer-XL on 100,000 tokens of PTB.
#   papercore run 08 --profile laptop
# A grid for each of 18 arms on the tuning seed, then 5 seeds at the best of each. About 1 core-hour.
# Methods are tuned and judged by their updates to `target`. Word frequencies alone give 4.78 nats.
base: paper
profile: laptop
device: auto
headlines: []
sweep_methods: [sgd+m, adam+m]
problems: [mnist, ptb]
by_problem:
  - problem: mnist
    target: 0.2
    n_train: 512
    n_valid: 500
    rates:
      sgd: [0.1, 0.32, 1.0]
      sgd+m: [0.032, 0.1, 0.32]
      adam: [0.001, 0.0032, 0.01]
      adam+m: [0.0032, 0.01, 0.032]
      sign_descent+m: [0.001, 0.0032, 0.01]
  - problem: ptb
    target: 4.5
    n_train: 102528
    n_valid: 10000
    vocab_size: 1000
    d_model: 32
    d_head: 16
    d_mlp: 64
    n_heads: 2
    n_layers: 2
    seq_len: 32
    dropout: 0.0  # so that a full batch has no noise at all
eval_mem_len: 0  # so that the loss that is measured is the one that is trained
stages:
  - {problem: mnist, stage: small, batch_size: 16, max_steps: 160, eval_interval: 8}
  - {problem: mnist, stage: sweep, batch_size: 128, max_steps: 80, eval_interval: 4}
  - {problem: mnist, stage: full, batch_size: 256, epochs: 40, eval_interval: 2}
  - problem: ptb
    stage: small
    batch_size: 4
    max_steps: 1200
    eval_interval: 80
    rates: {sgd+m: [0.032, 0.1, 0.32], adam+m: [0.001, 0.0032, 0.01]}
  - problem: ptb
    stage: sweep
    batch_size: 32
    max_steps: 180
    eval_interval: 12
    rates: {sgd+m: [0.18, 0.32, 0.56], adam+m: [0.01, 0.018, 0.032]}
  - problem: ptb
    stage: full
    batch_size: 128
    epochs: 36
    eval_interval: 2
    rates:
      sgd+m: [0.32, 0.56, 1.0]
      adam+m: [0.032, 0.056, 0.1]
      sign_descent+m: [0.0032, 0.0056, 0.01]
