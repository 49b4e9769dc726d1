# A test of the code: each kind of figure, on models too small to learn.
#   papercore run 05 --profile smoke
# Grids of 5 x 5 on 25 examples.
base: paper
profile: smoke
device: auto
seeds: [153476998]
tasks: [even_pairs]
activations: [relu]
d_model: 8
d_mlp: 8
n_layers: 1
epochs: 2
n_train: 50
n_valid: 25
seq_len: 18
grid_size: 5
n_examples: 25
explorer_size: 5
explorer_examples: 25
contour_levels: 10
matched_loss: 10
matched_planes: [11111, 22222]
matched_size: 3
headlines: [topk-smoother/matched]
