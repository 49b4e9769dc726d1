# A test of the code: every figure of the notebook, on models too small to learn.
#   papercore run 04 --profile smoke
# 2 figures x 2 depths x 2 variants x 1 seed, on the text that comes with Python.
base: paper
profile: smoke
device: auto
seeds: [153476998]
task: pydoc
unigram_depths: [1, 2]
bpe_depths: [1, 2]
vocab_size: 200
d_model: 8
d_mlp: 8
epochs: 2
n_train: 50
n_valid: 25
