# A demonstration: the peak over width, and more data against less, on generated pairs.
#   papercore run 09
# 4 widths x 2 sizes x 4 seeds = 32 runs. Seed 11 tuned the recipe, and chooses the widths that are judged.
base: paper
profile: quick
device: auto
figure_seeds: []
selection_seed: 11
widths: [4, 8, 14, 32]
n_train: [100, 40]
sample_widths: []
sample_sizes: []
corpus: generated
n_layers: 1
n_heads: 2
max_len: 32
max_steps: 600
max_tokens: 384
warmup_steps: 100
log_interval: 50
eval_interval: 50
max_decode: 20
curve_widths: [8]
