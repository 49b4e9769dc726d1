# Evidence on a CPU: short IWSLT'14 pairs from the standard validation split, in 500 pieces.
#   papercore run 09 --profile laptop
# 8 widths x 2 sample sizes x 4 seeds, and a sample sweep; an estimated hour on 2 cores.
# First: papercore data prepare iwslt14
profile: laptop
figures: []
outputs: null
device: auto
source: ours

seeds: [0, 1, 2]
figure_seeds: []
selection_seed: 3
widths: [4, 8, 12, 16, 24, 32, 48, 64]
n_train: [200, 900]
sample_widths: [24]
sample_sizes: [100, 200, 400, 900, 1600]

corpus: iwslt14
pool: valid
tokenizer: unigram
vocab_size: 500
max_words: 12
n_valid: null
n_test: 500
subsample_seed: null
n_layers: 1
n_heads: 2
d_ff_multiplier: null
max_len: 128
weight_decay: null
lr_scale: null
label_smoothing: null
max_steps: 4000
max_tokens: 768
warmup_steps: 200
log_interval: null
eval_interval: null
max_decode: 64
precision: null

curve_widths: [12, 24]
threshold: 0.693
published: true
band: true
legend: true
