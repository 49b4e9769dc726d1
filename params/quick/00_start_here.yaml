# A first look: full against top-5 attention, on three seeds.
#   papercore run 00
# 6 runs, which 01 has too.
base: paper
profile: quick
seeds: [153476998, 235510766, 205084180]
d_model: 32
d_mlp: 32
n_layers: 3
dropout: 0.0
lr: 0.3
epochs: 45
n_train: 1000
n_valid: 500
seq_len: 15
