# A test of the code: every figure of the notebook, on models too small to learn.
#   papercore run 04 --profile smoke
# 2 figures x 2 depths x 2 variants x 1 seed, on the text that comes with Python.
profile: smoke
figures: []
outputs: null
device: auto
source: ours

seeds: [153476998]
task: pydoc
variants: []

unigram_depths: [1, 2]
bpe_depths: [1, 2]

vocab_size: 200
d_model: 8
d_mlp: 8
n_heads: null
activation: null
dropout: null
inv_temp: null
optimizer: null
lr: null
lr_decay: null
batch_size: null
epochs: 2
n_train: 50
n_valid: 25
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
