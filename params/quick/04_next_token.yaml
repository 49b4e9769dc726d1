# A demonstration: Figure 19, on the text that comes with Python.
#   papercore run 04
# 2 depths x 2 variants x 3 seeds = 12 runs.
profile: quick
figures: []
outputs: null
device: auto
source: ours

seeds: [153476998, 235510766, 205084180]
task: pydoc
variants: []

unigram_depths: [1, 2]
bpe_depths: []

vocab_size: 300
d_model: null
d_mlp: 64
n_heads: null
activation: null
dropout: 0.0
inv_temp: null
optimizer: null
lr: null
lr_decay: null
batch_size: 64
epochs: 10
n_train: 2000
n_valid: 500
n_test: null
seq_len: 10

masks: []
mask_size: 5
metric: null
split: null
x_axis: epoch
log_y: null
band: true
legend: true
share_axes: true
