# Evidence on a CPU: the paper's 4,000 IWSLT'14 pairs in the standard vocabulary, with a shallower
# model and fewer steps. The runs on more data are much smaller.
#   papercore run 09 --profile laptop
# About 3 core-hours. Each seed draws its own pairs. Seed 11 trains every width, and only chooses.
# The peak holds if its test loss is at least 1.05 times that of both the narrowest and the widest model.
# First: papercore data prepare iwslt14
base: paper
profile: laptop
device: auto
seeds: [1, 2, 3]  # a pilot used seed 0
selection_seed: 11
figure_seeds: [11]
widths: [8, 16, 32, 48, 64, 96, 160]
peak_width: 48  # found by the selection seed
curve_widths: [48]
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
# Short pairs in 500 pieces: 8 widths x 2 sizes x 6 seeds, and 2 widths x 4 sizes x 11 seeds.
# The larger sample is 4.5 times the smaller, as in the paper.
more_data:
  seeds: [0, 1, 2, 3, 4]
  figure_seeds: []
  widths: [4, 8, 12, 16, 24, 32, 48, 64]
  n_train: [150, 675]
  sample_widths: [24, 32]
  sample_sizes: [75, 300, 450, 675]
  sample_seeds: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]
  tokenizer: unigram
  vocab_size: 500
  max_words: 12
  n_valid: 200
  n_layers: 1
  max_len: 128
  max_steps: 2500
  max_tokens: 768
  warmup_steps: 200
  eval_interval: 50
  max_decode: 64
