# The paper's settings: Figures 2 and 13-18. It needs a GPU, and its cost is unmeasured.
#   papercore run 02 --profile paper
# (8 tasks with GELU + 4 with Mish) x 15 variants x 10 seeds = 1,800 runs.
base: paper
profile: paper
device: cuda
tasks:
  [even_pairs, listops, missing_duplicates, parity, stack_manipulation, modular_arithmetic,
   solve_equation, cycle_navigation]
activations: [gelu, mish]
layouts: [compact, extended]
