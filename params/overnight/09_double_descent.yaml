# The paper's 4,000 IWSLT'14 pairs in the standard vocabulary, with a shallower model and fewer steps.
#   papercore run 09 --profile overnight
# Seed 11 trains all 7 widths and locates the peak, which then goes into `peak_width`. The other three
# seeds are judged, and train only there and at both ends.
# The peak holds if its test loss is at least 1.05 times that of both the narrowest and the widest model.
# Seed 0 is left out, because a pilot used it. First: papercore data prepare iwslt14
base: paper
profile: overnight
device: auto
seeds: [1, 2, 3]
selection_seed: 11
figure_seeds: []
widths: [8, 16, 32, 48, 64, 96, 160]
n_train: [4000]
sample_widths: []
sample_sizes: []
pool: valid
n_valid: 500
n_test: 500
n_layers: 2
n_heads: 2
max_steps: 8000
max_tokens: 1024
warmup_steps: 500
eval_interval: 400
