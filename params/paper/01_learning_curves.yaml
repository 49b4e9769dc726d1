# The paper's settings: Figures 1 and 7-12. It needs a GPU, and its cost is unmeasured.
#   papercore run 01 --profile paper
# 8 tasks x 15 variants x 10 seeds = 1,200 runs of 100 to 1,000 epochs.
base: paper
profile: paper
device: cuda
tasks:
  [even_pairs, listops, missing_duplicates, parity, stack_manipulation, modular_arithmetic,
   solve_equation, cycle_navigation]
layouts: [compact, extended]
