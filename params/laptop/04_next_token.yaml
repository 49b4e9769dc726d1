# Evidence on a CPU: Figure 19 on a part of the Penn Treebank, with short windows and fewer blocks.
#   papercore run 04 --profile laptop
# 2 depths x 2 variants x 3 seeds = 12 runs.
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
epochs: 10
n_train: 12800
n_valid: 2560
n_test: null
seq_len: 16

masks: []
mask_size: 5
metric: null
split: null
x_axis: epoch
log_y: null
band: true
legend: true
share_axes: true
