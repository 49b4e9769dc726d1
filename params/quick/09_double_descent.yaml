# A demonstration: the peak over width, and more data against less, on generated pairs.
#   papercore run 09
# 6 widths x 2 sizes x 4 seeds = 48 runs. Seed 11 chooses the widths that are judged.
base: paper
profile: quick
device: auto
figure_seeds: []
selection_seed: 11
widths: [4, 8, 12, 16, 24, 48]
n_train: [200, 100]
sample_widths: []
sample_sizes: []
corpus: generated
n_layers: 1
n_heads: 2
max_len: 32
max_steps: 1500
max_tokens: 384
warmup_steps: 200
log_interval: 50
eval_interval: 50
max_decode: 20
curve_widths: [12]
