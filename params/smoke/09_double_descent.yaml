# A test of the code: every figure of the notebook, on models too small to learn.
#   papercore run 09 --profile smoke
# 3 widths x 2 sample sizes x 2 seeds = 12 runs of 6 steps.
profile: smoke
figures: []
outputs: null
device: auto
source: ours

seeds: [0]
figure_seeds: []
selection_seed: 3
widths: [4, 8, 12]
n_train: [20, 40]
sample_widths: [8]
sample_sizes: [20, 40]

corpus: generated
pool: null
tokenizer: null
vocab_size: null
max_words: null
n_valid: 20
n_test: 20
subsample_seed: null
n_layers: 1
n_heads: 2
d_ff_multiplier: null
max_len: 32
weight_decay: null
lr_scale: null
label_smoothing: null
max_steps: 6
max_tokens: 384
warmup_steps: 2
log_interval: 2
eval_interval: 2
max_decode: 20
precision: null

curve_widths: [8]
threshold: 0.693
published: true
band: true
legend: true
