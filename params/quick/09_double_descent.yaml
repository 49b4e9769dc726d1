# A demonstration: the peak over width, on generated pairs.
#   papercore run 09
# 6 widths x 3 seeds = 18 runs. The recipe was checked on seed 11.
profile: quick
figures: []
outputs: null
device: auto
source: ours

seeds: [0, 1, 2]
figure_seeds: []
selection_seed: null
widths: [4, 8, 12, 16, 24, 48]
n_train: [200]
sample_widths: []
sample_sizes: []

corpus: generated
pool: null
tokenizer: null
vocab_size: null
max_words: null
n_valid: null
n_test: null
subsample_seed: null
n_layers: 1
n_heads: 2
d_ff_multiplier: null
max_len: 32
weight_decay: null
lr_scale: null
label_smoothing: null
max_steps: 1500
max_tokens: 384
warmup_steps: 200
log_interval: 50
eval_interval: 50
max_decode: 20
precision: null

curve_widths: [12]
threshold: 0.693
published: true
band: true
legend: true
