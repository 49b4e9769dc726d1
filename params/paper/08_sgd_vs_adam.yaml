# The six problems and the grids of the 2021 study, with the 2023 study's additions at full batch.
#   papercore run 08 --profile paper
# It needs a GPU, and its cost is unmeasured.
profile: paper
figures: []
outputs: null
device: cuda
source: ours

seeds: [0, 1, 2, 3, 4]
problems: [mnist, cifar10, cifar100, wikitext2, ptb, squad]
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
by_problem: []
variants: []

stages: []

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
