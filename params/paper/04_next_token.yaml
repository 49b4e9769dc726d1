# The paper's settings: Figures 19 and 20. It needs a GPU, and its cost is unmeasured.
#   papercore run 04 --profile paper
# 7 depths x 2 variants x 10 seeds = 140 runs.
profile: paper
figures: []
outputs: null
device: cuda
source: ours

seeds:
  - 153476998
  - 235510766
  - 205084180
  - 129959864
  - 149896109
  - 140439608
  - 145017219
  - 162518970
  - 245293503
  - 152674004
task: ptb
variants: []

unigram_depths: [8, 16, 32, 64]
bpe_depths: [6, 10, 15]

vocab_size: null
d_model: null
d_mlp: null
n_heads: null
activation: null
dropout: null
inv_temp: null
optimizer: null
lr: null
lr_decay: null
batch_size: null
epochs: null
n_train: null
n_valid: null
n_test: null
seq_len: null

masks: []
mask_size: 5
metric: null
split: null
x_axis: epoch
log_y: null
band: true
legend: true
share_axes: true
