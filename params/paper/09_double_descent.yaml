# The paper's settings. It needs a GPU, and its cost is unmeasured.
#   papercore run 09 --profile paper
# 24 widths x 2 sample sizes x 4 seeds, and 59 sample sizes x 2 widths x 1 seed.
# The figures show one seed, as the paper's do; the findings use the others too.
# First: papercore data prepare iwslt14
base: paper
profile: paper
device: cuda
figure_seeds: [0]
selection_seed: 3
widths:
  [8, 16, 24, 32, 40, 48, 56, 64, 72, 80, 88, 96, 104, 112, 120, 128, 136, 144, 152, 160, 168,
   176, 184, 192]
n_train: [4000, 18000]
sample_widths: [64, 80]
sample_sizes:
  [4000, 6000, 8000, 10000, 12000, 14000, 16000, 18000, 20000, 22000, 24000, 26000, 28000, 30000,
   32000, 34000, 36000, 38000, 40000, 42000, 44000, 46000, 48000, 50000, 52000, 54000, 56000,
   58000, 60000, 62000, 64000, 66000, 68000, 70000, 72000, 74000, 76000, 78000, 80000, 82000,
   84000, 86000, 88000, 90000, 92000, 94000, 96000, 98000, 100000, 102000, 104000, 106000, 108000,
   110000, 112000, 114000, 116000, 118000, 120000]
corpus: iwslt14
curve_widths: [64]
own_samples: true
calibrate: true
