# A demonstration: noise on the embedded digits and text, at the start and after an epoch.
#   papercore run 07
# 2 problems x 3 seeds, and one short training run for each problem. Chosen on seeds 11-14.
base: paper
profile: quick
device: auto
seeds: [0, 1, 2]
problems: [digits, pydoc]
by_problem:
  - {problem: digits, batch_size: 10}
  - {problem: pydoc, d_model: 32, d_mlp: 32, n_layers: 1, n_train: 25000, n_valid: 500, batch_size: 2}
noise_epochs: [0, 1]
optimizer: adam
