# Evidence on a CPU: Figure 19 on a part of the Penn Treebank, with shallower models.
#   papercore run 04 --profile laptop
# 2 depths x 2 variants x 3 seeds = 12 runs; an estimated 60 minutes on 2 cores.
profile: laptop
figures: []
outputs: null
device: auto
source: ours

seeds: [153476998, 235510766, 205084180]
task: ptb
variants: []

unigram_depths: [2, 8]
bpe_depths: []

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
epochs: 20
n_train: 30000
n_valid: 5000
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
