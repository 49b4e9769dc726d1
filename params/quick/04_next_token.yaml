# A demonstration: Figure 19, on the text that comes with Python.
#   papercore run 04
# 2 depths x 2 variants x 1 seed.
base: paper
profile: quick
device: auto
seeds: [153476998]
task: pydoc
unigram_depths: [1, 2]
bpe_depths: []
vocab_size: 300
d_mlp: 64
dropout: 0.0
batch_size: 64
epochs: 10
n_train: 2000
n_valid: 500
seq_len: 10
