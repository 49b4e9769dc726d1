# Evidence on a CPU: up to 1,000 words of PTB, on five seeds.
#   papercore run 12 --profile laptop
# About 6 core-minutes. Seed 11 runs the grids.
base: paper
profile: laptop
device: auto
vocabularies: [125, 500, 1000]
