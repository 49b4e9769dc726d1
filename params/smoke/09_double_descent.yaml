# A test of the code: every figure of the notebook, on models too small to learn.
#   papercore run 09 --profile smoke
# 3 widths x 2 sample sizes x 2 seeds = 12 runs of 6 steps.
base: paper
profile: smoke
device: auto
seeds: [0]
figure_seeds: []
widths: [4, 8, 12]
n_train: [20, 40]
sample_widths: [8]
sample_sizes: [20, 40]
corpus: generated
n_valid: 20
n_test: 20
n_layers: 1
n_heads: 2
max_len: 32
max_steps: 6
max_tokens: 384
warmup_steps: 2
log_interval: 2
eval_interval: 2
max_decode: 20
curve_widths: [8]
sample_seeds: [0]
