# The paper's settings: Figures 21 and 22, and Table 6. It needs a GPU, and its cost is unmeasured.
#   papercore run 06 --profile paper
# The table uses the paper's seed, 140439608; the finding adds two more.
base: paper
profile: paper
device: cuda
seeds: [140439608, 153476998, 235510766]
tasks: [even_pairs, listops, missing_duplicates, parity]
n_examples: 1000
