# The paper's settings: Figures 19 and 20. It needs a GPU, and its cost is unmeasured.
#   papercore run 04 --profile paper
# 7 depths x 2 variants x 10 seeds = 140 runs.
base: paper
profile: paper
device: cuda
task: ptb
unigram_depths: [8, 16, 32, 64]
bpe_depths: [6, 10, 15]
