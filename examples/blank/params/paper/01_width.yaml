# The paper's settings: 2 widths x 5 seeds. Any key of study.py's config can go here.
#   papercore run --profile paper
base: paper
seeds: [0, 1, 2, 3, 4]
variants: [{width: 16}, {width: 64}]
steps: 2000
