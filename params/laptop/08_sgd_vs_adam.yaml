# Evidence on a CPU: the start of MNIST, and a narrow Transformer-XL on 15,000 tokens of PTB.
#   papercore run 08 --profile laptop
# A grid for each of 35 arms on the tuning seed, then 5 seeds at the best of each. About 4 core-hours.
base: paper
profile: laptop
device: auto
sweep_methods: [sgd+m, adam+m]
problems: [mnist, ptb]
by_problem:
  - problem: mnist
    n_train: 512
    n_valid: 500
    rates:
      sgd: [0.1, 0.32, 1.0, 3.2]
      sgd+m: [0.01, 0.032, 0.1, 0.32, 1.0]
      adam: [0.001, 0.0032, 0.01, 0.032]
      adam+m: [0.001, 0.0032, 0.01, 0.032]
      sign_descent+m: [0.0001, 0.00032, 0.001, 0.0032, 0.01]
  - problem: ptb
    n_train: 15000
    n_valid: 2000
    vocab_size: 1000
    d_model: 32
    d_head: 16
    d_mlp: 64
    n_heads: 2
    n_layers: 2
    seq_len: 32
    rates:
      sgd: [0.32, 1.0, 3.2]
      sgd+m: [0.32, 0.56, 1.0, 1.8]
      adam: [0.0032, 0.01, 0.032]
      adam+m: [0.0056, 0.01, 0.018, 0.032]
      normalized_gd: [0.32, 1.0, 3.2]
      normalized_gd+m: [0.1, 0.32, 1.0]
      sign_descent: [0.01, 0.032, 0.1]
      sign_descent+m: [0.001, 0.0032, 0.01]
eval_mem_len: 0  # so that the loss that is measured is the one that is trained
variants: [{optimizer: muon, rates: [0.00032, 0.001, 0.0032, 0.01, 0.032, 0.1]}]
headlines:  # Muon's are on text, where there is a gap to close
  - gap-survives-full-batch/no-dropout
  - sign-tracks-adam/no-dropout
  - own-muon-small-batch/ptb
  - own-muon-full-batch/ptb
stages:
  - problem: mnist
    stage: small
    batch_size: 16
    epochs: 10
  - problem: mnist
    stage: sweep
    batch_size: 128
    epochs: 20
    eval_interval: 4
  - problem: mnist
    stage: full
    batch_size: 256
    epochs: 40
    eval_interval: 8
  - problem: ptb
    stage: small
    batch_size: 4
    epochs: 100
    eval_interval: 10
    rates:
      sgd: [0.032, 0.1, 0.32, 1.0]
      sgd+m: [0.01, 0.018, 0.032, 0.056]
      adam: [0.00032, 0.001, 0.0032, 0.01]
      adam+m: [0.001, 0.0018, 0.0032, 0.0056]
  - problem: ptb
    stage: sweep
    batch_size: 32
    epochs: 30
    eval_interval: 6
    rates: {adam+m: [0.0032, 0.0056, 0.01, 0.018]}
  - problem: ptb
    stage: full
    batch_size: 128
    epochs: 100
    eval_interval: 5
  - problem: ptb
    stage: no-dropout
    batch_size: 128
    epochs: 100
    eval_interval: 2
    methods: [sgd+m, adam+m, sign_descent+m]
    rates: {adam+m: [0.0056, 0.01, 0.018, 0.032, 0.056]}
