# The paper's settings: 2 widths x 5 seeds. Any key of study.py's config can go here.
#   papercore run --profile paper
base: paper
seeds: [0, 1, 2, 3, 4]
variants: [{width: 16}, {width: 64}]
steps: 2000
tune: {lr: [0.003, 0.01, 0.03]}  # each variant's best on seed 11 is the one that is judged
