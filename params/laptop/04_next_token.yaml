# Evidence on a CPU: Figure 19 on a part of the Penn Treebank, with short windows and fewer blocks.
#   papercore run 04 --profile laptop
# 2 depths x 2 variants x 3 seeds = 12 runs.
base: paper
profile: laptop
device: auto
seeds: [153476998, 235510766, 205084180]
unigram_depths: [2, 8]
bpe_depths: []
epochs: 10
n_train: 12800
n_valid: 2560
seq_len: 16
