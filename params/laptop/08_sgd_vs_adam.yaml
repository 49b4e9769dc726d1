# Evidence on a CPU: the 2023 paper's own setting with small batches, on all of PTB and of MNIST, and
# narrower models for the trend with the batch and for full batch.
#   papercore run 08 --profile laptop
# A grid for each of 16 arms on the tuning seed, then 5 seeds at the best of each. About 4 core-hours.
# Methods are tuned and judged by their final training loss, and a gap is 0.1 nats or more.
# The trend holds if the gap is at least 0.1 nats wider at the largest batch than at the smallest.
base: paper
profile: laptop
device: auto
headlines: []
families: [small-batch, held-out, step-size, full-step-size, loss-by-batch]
sweep_methods: [sgd+m, adam+m, sign_descent+m]
problems: [mnist, ptb]
by_problem:
  - problem: ptb
    model: transformer_encoder
    rates:
      sgd+m: [0.032, 0.1, 0.32, 1.0]
      adam+m: [0.0001, 0.00032, 0.001, 0.0032]
      sign_descent+m: [0.000032, 0.0001, 0.00032, 0.001]
stages:
  - problem: mnist
    stage: small
    batch_size: 256
    epochs: 4
    n_valid: 2000
    rates: {sgd+m: [0.01, 0.032, 0.1, 0.32], adam+m: [0.00032, 0.001, 0.0032, 0.01]}
  - {problem: ptb, stage: small, batch_size: 16, epochs: 2}
  # A narrower model with fewer words, which makes the same number of updates at every batch size.
  - {problem: ptb, stage: sweep, batch_size: 16, max_steps: 1000, eval_interval: 250, d_model: 64, d_mlp: 64, vocab_size: 2000}
  - {problem: ptb, stage: sweep, batch_size: 64, max_steps: 1000, eval_interval: 250, d_model: 64, d_mlp: 64, vocab_size: 2000}
  - {problem: ptb, stage: sweep, batch_size: 256, max_steps: 1000, eval_interval: 250, d_model: 64, d_mlp: 64, vocab_size: 2000}
  # An update in full batch reads the whole text, so this is a small model on a ninth of it.
  - problem: ptb
    stage: full
    model: transformer_xl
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
    batch_size: 128
    epochs: 36
    eval_interval: 2
    rates:
      sgd+m: [0.32, 0.56, 1.0]
      adam+m: [0.032, 0.056, 0.1]
      sign_descent+m: [0.0032, 0.0056, 0.01]
