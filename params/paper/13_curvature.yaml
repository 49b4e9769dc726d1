# Our own questions, so no paper sets their size. The two networks are those of `laptop` in 08, on less data.
#   papercore run 13 --profile paper
# A batch is the whole training set, so that the probe sees all of it.
base: paper
profile: paper
device: cuda
problems: [ptb, mnist]
by_problem:
  - {problem: ptb, n_train: 4224, n_valid: 500, vocab_size: 1000, d_model: 32, d_head: 16, d_mlp: 64, n_heads: 2, n_layers: 2, seq_len: 32}
  - {problem: mnist, n_train: 512, n_valid: 100}
stages:
  - {problem: ptb, stage: no-dropout, batch_size: 128, epochs: 2000, eval_interval: 40, rates: {sgd: [0.25, 0.5, 1.0]}}
  - {problem: mnist, stage: no-dropout, batch_size: 512, epochs: 1000, eval_interval: 10, rates: {sgd: [0.05, 0.1, 0.2]}}
pair: {d_model: 32, d_mlp: 32, n_layers: 3, dropout: 0.0, lr: 0.3, epochs: 45, n_train: 1000, n_valid: 500, seq_len: 15, keep_at_loss: 0.01}
pair_seeds: [153476998, 235510766, 205084180, 129959864, 149896109, 140439608, 145017219, 162518970, 245293503, 152674004]
pair_examples: 1000
