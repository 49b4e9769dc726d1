# The six problems of the 2021 study, at initialisation.
#   papercore run 07 --profile paper
# 6 problems x 5 seeds. It needs a GPU, and its cost is unmeasured.
profile: paper
figures: []
outputs: null
device: cuda
source: ours

seeds: [0, 1, 2, 3, 4]
problems: [mnist, cifar10, cifar100, wikitext2, ptb, squad]
by_problem: []
noise_epochs: [0]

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
optimizer: null
lr: null
momentum: null

bins: 50
